// Several runs' curves overlaid, their best values, and what differs between them.

import { param, params, setParam, toggleParam } from "../address.js";
import { lineStyle } from "../charts.js";
import { matcher } from "../controls.js";
import { exact } from "../copy.js";
import { get, keepUpdating, runUrl, showProblem } from "../data.js";
import { card, dot, empty, fill, h, refill, runLink, title } from "../dom.js";
import { distinct, dollars, duration, number } from "../format.js";
import { own, splitAt } from "../keys.js";
import { inOrder, metricCharts } from "../metrics.js";
import { stateBadges } from "../states.js";
import { liveTable } from "../table.js";

const MAX_RUNS = 20;
const MOST_SUGGESTED = 500;
const LOWER_IS_BETTER = /loss|err|perplexity|(^|[^a-z])(ppl|r?mse|mae|wer|cer|fid|nll|bpb)([^a-z]|$)/i;
const HIGHER_IS_BETTER = /acc|auc|f1|precision|recall|reward|score|bleu|rouge|iou|psnr/i;

/** Returns the shortest of a trial's number, a name and an id that tells each run from the others. */
function labelsOf(runs) {
  const trials = runs.map((run) => run.id.match(/^(.+)-t(\d+)$/));
  const isOneSweep = trials.every((trial) => trial && trial[1] === trials[0][1]);
  const names = runs.map((run, n) => {
    if (!trials[n]) return run.name;
    return isOneSweep ? `trial ${trials[n][2]}` : `${run.name}, trial ${trials[n][2]}`;
  });
  return runs.map((run, n) => {
    const label = names.indexOf(names[n]) === names.lastIndexOf(names[n]) ? names[n] : run.id;
    return run.sweep?.best ? `${label}, best trial ${run.sweep.best.number}` : label;
  });
}

/** Returns "lowest" or "highest": the reader's choice, a sweep's goal, or what the name suggests. */
function goalOf(name, runs) {
  const chosen = param(`best.${name}`);
  if (["lowest", "highest"].includes(chosen)) return chosen;
  const sweep = runs.find((run) => run.sweep?.metric === name)?.sweep;
  if (sweep) return sweep.goal === "maximize" ? "highest" : "lowest";
  return HIGHER_IS_BETTER.test(name) && !LOWER_IS_BETTER.test(name) ? "highest" : "lowest";
}

function metricRow(name, runs, redraw) {
  const goal = goalOf(name, runs);
  const metrics = runs.map((run) => run.logged.get(name));
  const extremes = metrics.map((metric) => metric?.[goal]?.[1]).filter((value) => value !== undefined);
  const best = new Set(extremes).size > 1 ? (goal === "lowest" ? Math.min : Math.max)(...extremes) : null;
  const format = distinct([...extremes, ...metrics.map((metric) => metric?.last)]);
  const onclick = () => {
    setParam(`best.${name}`, goal === "lowest" ? "highest" : "lowest");
    redraw();
  };
  function cell(metric) {
    if (!metric) return "–";
    const [step, value] = metric[goal] ?? [];
    return [
      metric[goal] && h(value === best ? "div.best" : "div", null, exact(value, format), " ", h("small", null, `at step ${number(step)}`)),
      h("small", null, "last ", exact(metric.last, format)),
    ];
  }
  const toggle = h("button.toggle", { title: "Switch between the lowest and the highest value", onclick }, goal);
  return { id: `metric ${name}`, head: [h("b", null, name), " ", toggle], cells: metrics.map(cell) };
}

/** Returns one row for each setting, however it reached a run, and then what else differs in the specs. */
function settingsOf(runs, differences) {
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.settings)))];
  const valueOf = (run, name) => own(run.settings, name) ?? null;
  function addsSomething([path, values]) {
    const [section, name] = splitAt(".", path);
    if (section === "env") return values.some((value, n) => value !== null && value !== valueOf(runs[n], name));
    return section === "sweep" ? runs.every((run) => run.sweep) : section !== "params";
  }
  return [
    ...names.map((name) => ({ id: `setting ${name}`, name, values: runs.map((run) => valueOf(run, name)) })),
    ...Object.entries(differences).filter(addsSomething).map(([name, values]) => ({ id: name, name, values })),
  ];
}

/** A long name may be wrapped after any of its dots. */
const breakable = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, h("wbr")]);

function differenceRows(differences, runs) {
  const text = (value) => (typeof value === "object" || typeof value === "boolean" ? JSON.stringify(value) : value);
  return differences.flatMap(({ id, name, values: ofAll }) => {
    const values = runs.map((run) => ofAll[run.index]);
    if (new Set(values.map(text).map(String)).size < 2) return [];
    const format = distinct(values);
    return [{ id, head: h("b", null, breakable(name)), cells: values.map((value) => (value === null ? "–" : exact(text(value), format))) }];
  });
}

export function show(main) {
  const [legend, same] = [h("div.runs"), empty("Their specs, parameters and code are the same.")];
  const [results, differences] = [liveTable({ limit: 15 }), liveTable()];
  const suggestions = h("datalist", { id: "known-runs" });
  const adder = h("input", { type: "search", ariaLabel: "Add a run", placeholder: "Add a run by its name or id, and press Enter" });
  adder.setAttribute("list", suggestions.id);
  let [runs, settings, isPolling] = [[], [], false];
  const visible = () => runs.filter((run) => !params("hide").includes(run.id));
  const reporting = (action) => (...values) => action(...values).catch((error) => showProblem(error.message));

  async function fetchLines(query) {
    const linesOf = async ({ source, label, index }) =>
      (await get(runUrl(source, "/curves"), query)).curves.map((curve) => ({ ...curve, label, ...lineStyle(index) }));
    return (await Promise.all(visible().map(linesOf))).flat();
  }
  const charts = metricCharts("No run that is shown has logged a point.", fetchLines, drawTables);
  const metricNames = () => [...new Set(visible().flatMap((run) => [...run.logged.keys()]))];

  function drawTables() {
    const shown = visible();
    const column = (run, n) => ({ head: [dot(lineStyle(run.index).colour), run.label], cell: (row) => row.cells[n] });
    const columns = () => [{ head: "", cell: (row) => row.head }, ...shown.map(column)];
    const facts = { state: (run) => h("div.badges", null, stateBadges(run)), time: (run) => duration(run.seconds), cost: (run) => dollars(run.cost_usd) };
    const logging = (name) => shown.filter((run) => run.logged.has(name)).length;
    const sharedFirst = inOrder(metricNames().filter(matcher(param("metrics")))).sort((a, b) => logging(b) - logging(a));
    results.update(columns(), [
      ...Object.entries(facts).map(([id, of]) => ({ id, head: h("b", null, id), cells: shown.map(of) })),
      ...sharedFirst.map((name) => metricRow(name, shown, drawTables)),
    ]);
    const rows = differenceRows(settings, shown);
    [same.hidden, differences.element.hidden] = [rows.length > 0, !rows.length];
    differences.update(columns(), rows);
  }

  function entry({ id, label, index }) {
    const onchange = reporting(() => {
      toggleParam("hide", id);
      return draw();
    });
    const onclick = () => {
      setParam("hide", params("hide").filter((other) => other !== id));
      setRuns(params("run").toSpliced(index, 1));
    };
    return h(
      "span.run",
      null,
      h("input", { type: "checkbox", ariaLabel: `Show ${label}`, checked: !params("hide").includes(id), onchange }),
      dot(lineStyle(index).colour),
      runLink(id, label),
      h("button", { ariaLabel: `Remove ${label}`, title: "Remove it from the comparison", onclick }, "×"),
    );
  }

  function draw() {
    refill(legend, runs.map((run) => [run.id, run.label]), () => runs.map(entry));
    drawTables();
    const version = (name) => visible().map((run) => [run.label, run.index, run.logged.get(name)]);
    return charts.update(new Map(metricNames().map((name) => [name, version(name)])));
  }

  async function update() {
    const ids = params("run");
    const comparison = ids.length ? await get("/api/compare", ids.map((id) => ["run", id])) : { runs: [], differences: {} };
    const labels = labelsOf(comparison.runs);
    async function described(run, index) {
      const source = run.sweep?.best?.id ?? run.id; // a sweep's curves are those of its best trial
      const metrics = run.purged ? [] : (await get(runUrl(source, "/metrics"))).metrics;
      return { ...run, index, source, label: labels[index], logged: new Map(metrics.map((metric) => [metric.name, metric])) };
    }
    const loaded = await Promise.all(comparison.runs.map(described));
    if (String(ids) !== String(params("run"))) return; // a run has been added or removed since
    [runs, settings] = [loaded, settingsOf(loaded, comparison.differences)];
    await draw();
  }

  function poll() {
    isPolling = true;
    keepUpdating(3, async () => {
      await update();
      isPolling = runs.some((run) => !run.ended);
      return isPolling;
    });
  }

  function setRuns(ids) {
    setParam("run", ids);
    if (isPolling) reporting(update)();
    else poll();
  }

  adder.onfocus = reporting(async () => {
    const known = (await get("/api/runs", [["key", "id"], ["key", "name"]])).runs.slice(0, MOST_SUGGESTED);
    refill(suggestions, known, () => known.map(({ id, name }) => h("option", { value: id, label: name })));
  });
  const add = reporting(async () => {
    const { id } = await get(runUrl(adder.value.trim()));
    const ids = [...new Set([...runs.map((run) => run.id), id])];
    if (ids.length > MAX_RUNS) throw new Error(`A comparison has at most ${MAX_RUNS} runs. Remove one first.`);
    adder.value = "";
    showProblem("");
    setRuns(ids);
  });
  adder.onkeydown = ({ key }) => key === "Enter" && adder.value.trim() && add();

  fill(
    main,
    title("Compare"),
    h("section.card", null, legend, h("div.toolbar", null, adder, suggestions)),
    charts.element,
    card(["Results", h("small", null, "the best value of each metric is green")], h("div.even", null, results.element)),
    card("Differences", h("div.even", null, differences.element), same),
  );
  poll();
}
