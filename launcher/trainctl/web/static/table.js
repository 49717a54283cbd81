// Tables that can be sorted, and updated without losing the reader's focus, selection or scroll position.

import { param, setParam } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";

const isBlank = (value) => value === null || value === undefined || Number.isNaN(value);
const kind = (column) => (column.numeric ? ".numeric" : "");
const keyOf = (column) => column.key ?? String(column.head).toLowerCase();

/** Blanks come last in either direction, and text comes after numbers. */
function sorted(rows, by, sign) {
  const isText = (value) => typeof value === "string";
  const compare = (a, b) => isBlank(a) - isBlank(b) || isText(a) - isText(b) || sign * ((a > b) - (a < b));
  return rows.toSorted((a, b) => compare(by(a), by(b)));
}

/** Makes `parent` have these children, and leaves alone each present one that is equal to its successor. */
function patchCells(parent, cells) {
  cells.forEach((cell, n) => {
    const present = parent.children[n];
    if (!present) parent.append(cell);
    else if (!present.isEqualNode(cell)) present.replaceWith(cell);
  });
  while (parent.childElementCount > cells.length) parent.lastChild.remove();
}

/**
 * A column is {head, cell, by, key, numeric}. With `by`, a click on its head sorts the rows, and the address then has
 * `sort=KEY`, or `sort=-KEY` for the largest first. A row with an `id` keeps its element from one update to the next.
 */
export function liveTable({ sort = "", limit = Infinity } = {}) {
  const [heads, body, more] = [h("tr"), h("tbody"), h("button.more")];
  const element = h("div.table", null, h("table", null, h("thead", null, heads), body), more);
  let [columns, rows, lines] = [[], [], new Map()];

  function head(column) {
    if (!column.by) return h(`th${kind(column)}`, null, column.head);
    const key = keyOf(column);
    const onclick = () => {
      setParam("sort", param("sort", sort) === key ? `-${key}` : key);
      draw();
      heads.children[columns.findIndex((other) => keyOf(other) === key)].firstChild.focus();
    };
    const ariaSort = new Map([[key, "ascending"], [`-${key}`, "descending"]]).get(param("sort", sort)) ?? null;
    return h(`th${kind(column)}`, { ariaSort }, h("button", { onclick }, column.head));
  }

  function draw() {
    const order = param("sort", sort);
    const by = columns.find((column) => column.by && keyOf(column) === order.replace(/^-/, ""))?.by;
    const shown = (by ? sorted(rows, by, order.startsWith("-") ? -1 : 1) : rows).slice(0, limit);
    const [focused, before] = [document.activeElement, lines];
    lines = new Map(shown.map((row, n) => [row.id ?? n, before.get(row.id ?? n) ?? h("tr")]));
    for (const [id, line] of before) if (!lines.has(id)) line.remove();
    patchCells(heads, columns.map(head));
    shown.forEach((row, n) => {
      const line = lines.get(row.id ?? n);
      patchCells(line, columns.map((column) => h(`td${kind(column)}`, null, column.cell(row))));
      if (body.children[n] !== line) body.insertBefore(line, body.children[n] ?? null);
    });
    if (body.contains(focused)) focused.focus({ preventScroll: true }); // a row that moves loses the focus
    more.hidden = shown.length === rows.length;
    more.textContent = `Show more of the ${count(rows.length, "row")}`;
  }

  more.onclick = () => {
    limit *= 4;
    draw();
  };
  return {
    element,
    update(newColumns, newRows) {
      [columns, rows] = [newColumns, newRows];
      draw();
    },
  };
}

export function table(columns, rows, options) {
  const { element, update } = liveTable(options);
  update(columns, rows);
  return element;
}
