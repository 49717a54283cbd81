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
export const labelChips = (labels) => Object.entries(labels).map(([key, value]) => chip(`${key}: ${value}`));
export const runLink = (id, text = id) => h("a", { href: `/runs/${encodeURIComponent(id)}` }, text);
export const stat = (name, value) => h("div.stat", null, h("span", null, name), h("strong", null, value));

export function title(text) {
  document.title = `${text} · trainctl`;
  return h("h1", null, text);
}

/** A column is {head, cell, by, numeric}. With `by`, a click on its head sorts the rows, and is kept in `order`. */
export function table(columns, rows, order = {}, limit = Infinity) {
  const frame = h("div.table");
  const kind = (column) => (column.numeric ? ".numeric" : "");

  function sorted() {
    const by = columns.find((column) => column.by && column.head === order.head)?.by;
    if (!by) return rows;
    const blank = (value) => value === null || value === undefined || Number.isNaN(value);
    const sign = order.down ? -1 : 1;
    const compare = (a, b) => blank(a) - blank(b) || sign * ((a > b) - (a < b));
    return rows.toSorted((a, b) => compare(by(a), by(b)));
  }

  function head(column) {
    const onclick = () => {
      Object.assign(order, { head: column.head, down: order.head === column.head && !order.down });
      draw();
    };
    const ariaSort = column.by && order.head === column.head ? (order.down ? "descending" : "ascending") : null;
    return h(`th${kind(column)}`, { ariaSort }, column.by ? h("button", { onclick }, column.head) : column.head);
  }

  function draw() {
    const shown = sorted().slice(0, (order.limit ??= limit));
    const line = (row) => h("tr", null, columns.map((column) => h(`td${kind(column)}`, null, column.cell(row))));
    const onclick = () => {
      order.limit *= 4;
      draw();
    };
    fill(
      frame,
      h("table", null, h("thead", null, h("tr", null, columns.map(head))), h("tbody", null, shown.map(line))),
      shown.length < rows.length && h("button.more", { onclick }, `Show more of the ${rows.length}`),
    );
  }

  draw();
  return frame;
}

/** Checkboxes for rows, and the link that compares the chosen runs. */
export function chooser() {
  const chosen = new Set();
  const link = h("a.button");
  function update() {
    link.textContent = chosen.size ? `Compare ${chosen.size}` : "Compare";
    link.ariaDisabled = String(!chosen.size);
    link.href = `/compare?${new URLSearchParams([...chosen].map((id) => ["run", id]))}`;
  }
  const cell = ({ id }) =>
    h("input", {
      type: "checkbox",
      ariaLabel: `Choose ${id}`,
      checked: chosen.has(id),
      onchange: () => update(chosen.delete(id) || chosen.add(id)),
    });
  update();
  return { link, column: { head: "", cell } };
}
