// Building elements. Strings become text nodes and nothing else, so users' markup is never markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `tag` may carry classes, as in "div.card.wide". */
export function h(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  const { style, ...rest } = properties ?? {};
  Object.assign(element, rest);
  Object.assign(element.style, style);
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));

/** Leaves the element alone, and so a selection in it, while `data` is what it was. */
export function refill(element, data, build) {
  const text = JSON.stringify(data);
  if (element.shown !== text) fill(element, build());
  element.shown = text;
}

export const card = (title, ...children) => h("section.card", null, h("h2", null, title), children);
export const empty = (text) => h("p.empty", null, text);
export const badge = (state) => h(`span.badge.${state}`, null, state);
export const chip = (text) => h("span.chip", null, text);
export const labelChips = (labels, make = chip) => Object.entries(labels).map(([key, value]) => make(`${key}=${value}`));
export const dot = (background) => h("i.dot", { style: { background } });
export const meter = (share) => h("div.meter", null, h("div", { style: { width: `${Math.min(100, 100 * share)}%` } }));
export const runLink = (id, text = id) => h("a", { href: `/runs/${encodeURIComponent(id)}` }, text);
export const stat = (name, value, remark) =>
  h("div.stat", null, h("span", null, name), h("strong", null, value), remark && h("small", null, remark));

export function title(text) {
  document.title = `${text} · trainctl`;
  return h("h1", null, text);
}
