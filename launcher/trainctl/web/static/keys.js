// Reading names that users chose, which may be anything.

/** Returns undefined for a name such as `constructor`, which every object inherits. */
export const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);

/** Splits at the first separator only, since the rest may hold more of them. */
export function splitAt(separator, text) {
  const at = text.indexOf(separator);
  return at < 0 ? [text, ""] : [text.slice(0, at), text.slice(at + 1)];
}
