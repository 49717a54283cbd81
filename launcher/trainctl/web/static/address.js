// The view lives in the address, so that a reload, the Back button and a shared link all show the same.

const query = new URLSearchParams(location.search);

export const param = (name, fallback = "") => query.get(name) ?? fallback;
export const params = (name) => query.getAll(name);

/** `value` may be a list. An empty value removes the parameter. */
export function setParam(name, value) {
  query.delete(name);
  for (const one of [value].flat()) if (one || one === 0) query.append(name, one);
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
}

/** Adds a value to a parameter's list, or removes it if it is there. */
export function toggleParam(name, value) {
  const values = new Set(params(name));
  if (!values.delete(value)) values.add(value);
  setParam(name, [...values]);
}

export function removeParams(prefix) {
  for (const name of [...query.keys()]) if (name.startsWith(prefix)) setParam(name, "");
}
