// What a run's or a trial's page has below its head.

import { param } from "../address.js";
import { lineStyle } from "../charts.js";
import { curvePanel } from "../curves.js";
import { get, runUrl } from "../data.js";
import { card, empty, fill, h, refill } from "../dom.js";
import { bytes, count } from "../format.js";
import { metricCharts } from "../metrics.js";
import { table } from "../table.js";
import { logView } from "./logs.js";
import { attemptTable, restorePoints, timeline, timeSpent } from "./timeline.js";

const SLOW_PARTS_EVERY = 3;
const MACHINE_CHARTS = [
  [/^gpu(\d+)_percent$/, "GPU use, %"],
  [/^gpu(\d+)_memory_gb$/, "GPU memory, GB"],
  [/^cpu_percent$/, "CPU use, %"],
  [/^memory_gb$/, "Memory, GB"],
  [/^disk_free_gb$/, "Free disk, GB"],
];

function fileList(id, { files, count: all }) {
  const columns = [
    { head: "Name", cell: (file) => h("a", { href: runUrl(id, `/files/${file.key}`) }, file.name) },
    { head: "Size", numeric: true, cell: (file) => bytes(file.bytes) },
  ];
  if (!all) return empty("None. A job keeps what it writes to $TRAINCTL_OUTPUT_DIR.");
  return [table(columns, files, { limit: 25 }), all > files.length && empty(`'trainctl download' fetches all ${count(all, "file")}.`)];
}

function machineCharts() {
  const [element, panels] = [h("div.curves"), new Map()];
  function update(curves) {
    for (const [pattern, title] of MACHINE_CHARTS) {
      const lines = curves.flatMap((curve) => {
        const [, node, what] = curve.name.split("/");
        const match = what.match(pattern);
        return match ? [{ ...curve, label: match[1] ? `${node}, GPU ${match[1]}` : node }] : [];
      });
      if (lines.length && !panels.has(title)) panels.set(title, curvePanel(title, { ofMachine: true }));
      panels.get(title)?.update(lines.map((line, n) => ({ ...line, ...lineStyle(n) })));
    }
    const figures = [...panels.values()].map((panel) => panel.element);
    refill(element, figures.length, () => (figures.length ? figures : empty("They have not been measured.")));
  }
  return { element, update };
}

export function runBody({ id, spec, purged, sweep }) {
  const [spans, spent, attempts, points, files] = [h("div"), h("div"), h("div"), h("div"), h("div")];
  const [timelineCard, specCard] = [card("Timeline", spans, spent, attempts), card("Spec", h("pre.spec", null, spec))];
  async function updateTimeline(run) {
    fill(spans, timeline(run, (await get(runUrl(id, "/timeline"))).spans));
    fill(spent, timeSpent(run));
    fill(attempts, attemptTable(run));
  }
  if (purged && sweep) return { elements: specCard, update() {} };
  if (purged) return { elements: [timelineCard, specCard], update: updateTimeline };

  /** Returns the periods between two attempts, in which the command did not run. */
  async function fetchPauses() {
    const { spans: all } = await get(runUrl(id, "/timeline"));
    return all.filter((span) => span.attempt > 1 && ["waiting", "starting"].includes(span.kind)).map((span) => [span.start, span.end]);
  }

  async function fetchLines(query) {
    const { curves } = await get(runUrl(id, "/curves"), query);
    const pauses = curves.some((curve) => curve.times) ? await fetchPauses() : [];
    return curves.map((curve) => ({ ...curve, label: curve.name, pauses: curve.times ? pauses : [], ...lineStyle(0) }));
  }
  const metrics = metricCharts("No points yet. A job calls trainctl.log, or appends to $TRAINCTL_METRICS_FILE.", fetchLines);
  const [machines, log] = [machineCharts(), logView(id)];
  const link = (rest, text) => h("a.aside", { href: runUrl(id, rest) }, text);
  let [round, shownState] = [0, null];

  async function updateMetrics() {
    const { names, version } = await get(runUrl(id, "/metric-names"));
    await metrics.update(new Map(names.map((name) => [name, version])));
  }

  async function updateFiles() {
    const listed = await get(runUrl(id, "/files"));
    refill(files, listed, () => fileList(id, listed));
  }

  return {
    elements: [
      h("h2", null, "Metrics", link("/metrics.csv", "Download CSV")),
      metrics.element,
      timelineCard,
      card("Restore points", points),
      card(["Log", link("/log.txt", "Download all")], log.element),
      h("h2", null, "Machines"),
      machines.element,
      h("div.pair", null, card("Files", files), specCard),
    ],
    async update(run) {
      refill(points, run.checkpoints, () => restorePoints(run));
      await Promise.all([updateMetrics(), log.update(run)]);
      const state = `${run.state} ${run.attempts}`;
      if (round++ % SLOW_PARTS_EVERY && state === shownState) return;
      await Promise.all([updateTimeline(run), updateFiles()]);
      machines.update((await get(runUrl(id, "/curves"), { system: 1 })).curves);
      if (!shownState && (param("grep") || param("line"))) log.element.scrollIntoView({ block: "center" });
      shownState = state;
    },
  };
}
