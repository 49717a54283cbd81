// Every run of the team, to search, filter and sort.

import { param, params, setParam, toggleParam } from "../address.js";
import { input, matcher, rowSelection, select } from "../controls.js";
import { exact } from "../copy.js";
import { get, keepUpdating, showProblem } from "../data.js";
import { empty, fill, h, labelChips, refill, runLink, stat, title } from "../dom.js";
import { clock, distinct, dollars, duration, number } from "../format.js";
import { own, splitAt } from "../keys.js";
import { stateBadges } from "../states.js";
import { liveTable } from "../table.js";

const KEYS = `id name owner cloud machine state reason labels settings metrics git sweep gpus gpus_held created ended
  seconds cost_usd idle_since stalled_since kept_until waiting after warnings purged`.split(/\s+/);
const MOST_OFFERED = 500;
/** This matches `team=vision` and `team: vision` in a search. */
const PAIR = /([^\s=:]+)(?:=|: +)(\S+)/g;

const total = (runs, key) => runs.reduce((sum, run) => sum + (run[key] ?? 0), 0);
const choices = (any, values) => [["", any], ...[...new Set(values)].sort().map((value) => [value, value])];

/** Returns the names of the runs' metrics or settings, the most common first. */
function commonest(runs, key) {
  const counts = new Map();
  for (const run of runs) for (const name in run[key]) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, MOST_OFFERED);
}

/** A label must match exactly, as with `ls --label`. Any other word may be part of a name, an owner and the like. */
function filtered(runs) {
  const search = param("search");
  const labels = [...params("label").map((label) => splitAt("=", label)), ...[...search.matchAll(PAIR)].map((pair) => pair.slice(1))];
  const words = search.replace(PAIR, "").trim();
  const [hasWords, state, owner] = [matcher(words), param("state"), param("owner")];
  const text = (run) => [run.id, run.name, run.owner, run.cloud, run.machine, run.reason, run.git?.commit, ...Object.entries(run.labels).flat()].join(" ");
  const isNamed = (run) => search.trim() && run.name.toLowerCase().includes(search.trim().toLowerCase());
  const inAddress = labels.slice(0, params("label").length);
  const hasLabels = (run, wanted) => wanted.every(([key, value]) => own(run.labels, key) === value);
  return runs.filter(
    (run) =>
      (!state || run.state === state) &&
      (!owner || run.owner === owner) &&
      (isNamed(run) ? hasLabels(run, inAddress) : hasLabels(run, labels) && (!words || hasWords(text(run)))),
  );
}

const standardColumns = (labelButton) => [
  {
    head: "Run",
    by: (run) => run.name.toLowerCase(),
    cell: (run) => [
      h("div.name", null, runLink(run.id, run.name), labelChips(run.labels, labelButton)),
      h("small", null, run.id, run.sweep && ` · sweep of ${run.sweep.trials}`),
    ],
  },
  { head: "State", cell: (run) => h("div.badges", null, stateBadges(run)), by: (run) => run.state },
  { head: "Owner", cell: (run) => run.owner, by: (run) => run.owner },
  { head: "Cloud", cell: (run) => run.cloud, by: (run) => run.cloud },
  { head: "GPUs", numeric: true, cell: (run) => run.gpus, by: (run) => run.gpus },
  { head: "Started", cell: (run) => clock(run.created), by: (run) => run.created },
  { head: "Time", numeric: true, cell: (run) => duration(run.seconds), by: (run) => run.seconds },
  { head: "Cost", numeric: true, cell: (run) => dollars(run.cost_usd), by: (run) => run.cost_usd },
];

/** `key` is `metric.NAME` or `setting.NAME`. A setting is text, and is sorted as a number if it is one. */
function chosenColumn(key, runs) {
  const [kind, name] = splitAt(".", key);
  const value = (run) => own(kind === "metric" ? run.metrics : run.settings, name);
  const format = distinct(runs.map(value));
  const by = (run) => (kind === "setting" && (value(run) === "" || Number.isNaN(Number(value(run)))) ? value(run) : Number(value(run)));
  return { key, head: kind === "metric" ? `Last ${name}` : name, numeric: true, cell: (run) => exact(value(run), format), by };
}

export function show(main) {
  const [stats, active, nothing] = [h("div.stats"), h("p.active"), empty("")];
  const [list, choice] = [liveTable({ sort: "-started", limit: 100 }), rowSelection()];
  const search = input("search", "Search names and owners, or type a label as team=vision", draw);
  const [state, owner] = [select("state", "State", draw), select("owner", "Owner", draw)];
  const adder = h("select", { ariaLabel: "Add a column", oninput: () => setColumns([...columnKeys(), adder.value]) });
  let [runs, metrics, settings] = [[], [], []];

  /** Until the reader chooses, the most common metric is shown. `metric=NAME` in an address names another. */
  function columnKeys() {
    if (params("column").length) return params("column").filter((key) => key !== "none");
    const metric = param("metric") || metrics.find((name) => /loss/i.test(name)) || metrics[0];
    return metric ? [`metric.${metric}`] : [];
  }

  function setColumns(keys) {
    setParam("column", keys.length ? [...new Set(keys)] : "none");
    adder.value = "";
    draw();
  }

  function toggleLabel(label) {
    toggleParam("label", label);
    draw();
  }

  const labelButton = (label) => h("button.chip", { title: "Filter by this label", onclick: () => toggleLabel(label) }, label);
  const removable = (text, onclick) => h("button.chip.on", { ariaLabel: `Remove ${text}`, onclick }, `${text} ×`);
  const group = (label, kind, names) =>
    names.length > 0 && h("optgroup", { label }, names.map((name) => h("option", { value: `${kind}.${name}` }, name)));

  function draw() {
    const [shown, keys] = [filtered(runs), columnKeys()];
    fill(
      stats,
      stat("Runs", number(shown.length)),
      stat("Live", shown.filter((run) => !run.ended).length),
      stat("GPUs in use", total(shown, "gpus_held")),
      stat("Estimated cost", dollars(total(shown, "cost_usd"))),
    );
    refill(active, [params("label"), keys], () => [
      params("label").map((label) => removable(`label ${label}`, () => toggleLabel(label))),
      keys.map((key) => removable(`column ${splitAt(".", key)[1]}`, () => setColumns(keys.filter((other) => other !== key)))),
    ]);
    nothing.textContent = runs.length ? "No run matches." : "There are no runs yet. Start with 'trainctl init'.";
    [nothing.hidden, list.element.hidden] = [shown.length > 0, !shown.length];
    const [name, status, ...rest] = standardColumns(labelButton);
    list.update([choice.column, name, status, ...keys.map((key) => chosenColumn(key, shown)), ...rest], shown);
  }

  const toolbar = h("div.toolbar", null, search, state, owner, adder, choice.link);
  fill(main, title("Runs"), stats, toolbar, active, h("section.card.flush", null, list.element, nothing));
  keepUpdating(4, async () => {
    const reply = await get("/api/runs", KEYS.map((key) => ["key", key]));
    showProblem(reply.warnings.join("\n"));
    [runs, metrics, settings] = [reply.runs, commonest(reply.runs, "metrics"), commonest(reply.runs, "settings")];
    state.offer(choices("Any state", runs.map((run) => run.state)));
    owner.offer(choices("Any owner", runs.map((run) => run.owner)));
    refill(adder, [metrics, settings], () => [
      h("option", { value: "" }, "Add a column"),
      group("Settings", "setting", settings),
      group("Last values of metrics", "metric", metrics),
    ]);
    draw();
  });
}
