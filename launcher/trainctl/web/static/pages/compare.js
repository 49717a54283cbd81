// Several runs' curves overlaid, and what differs between them.

import { PALETTE } from "../charts.js";
import { curveGrid } from "../curves.js";
import { get, keepUpdating, runUrl } from "../data.js";
import { badge, card, empty, fill, h, refill, runLink, table, title } from "../dom.js";
import { dollars, duration, number } from "../format.js";

const colourOf = (n) => PALETTE[n % PALETTE.length];
const dot = (n) => h("i.dot", { style: { background: colourOf(n) } });
const shown = (value) => (value === null ? "–" : typeof value === "object" || value === !!value ? JSON.stringify(value) : number(value));

function sideBySide(runs, rows) {
  const column = (run, n) => ({ head: [dot(n), run.id], cell: ([, values]) => values[n] });
  return h("div.even", null, table([{ head: "", cell: ([name]) => h("b", null, name) }, ...runs.map(column)], rows));
}

export function show(main) {
  const query = new URLSearchParams(location.search);
  const [legend, results, differences] = [h("p.facts"), h("div"), h("div")];
  const asRows = (columns) => Object.entries(columns).map(([name, values]) => [name, values.map(shown)]);
  let runs = [];

  async function fetchLines(range) {
    const found = await Promise.all(runs.map((run) => get(runUrl(run.id, "/curves"), range)));
    return found.flatMap(({ curves }, n) => curves.map((curve) => ({ ...curve, label: runs[n].id, colour: colourOf(n) })));
  }

  const curves = curveGrid("None of these runs has logged a point.", { fetchLines });
  fill(main, title("Compare"), legend, curves.element, card("Results", results), card("Differences", differences));
  keepUpdating(3, async () => {
    const found = await get("/api/compare", query);
    runs = found.runs;
    refill(legend, runs.length, () => runs.map((run, n) => h("span", null, dot(n), runLink(run.id, run.name))));
    const own = { state: (run) => badge(run.state), time: (run) => duration(run.seconds), cost: (run) => dollars(run.cost_usd) };
    refill(results, runs, () => sideBySide(runs, [...Object.entries(own).map(([name, of]) => [name, runs.map(of)]), ...asRows(found.metrics)]));
    const rows = asRows(found.differences);
    refill(differences, rows, () => (rows.length ? sideBySide(runs, rows) : empty("Their specs, parameters and code are the same.")));
    curves.update(await fetchLines());
    return runs.some((run) => !run.ended);
  });
}
