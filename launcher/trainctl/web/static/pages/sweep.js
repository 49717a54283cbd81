// A sweep's history, parallel coordinates, importances and trials.

import { axis, chart, colour, PALETTE, tooltip } from "../charts.js";
import { get, runUrl } from "../data.js";
import { badge, card, chip, chooser, empty, h, refill, runLink, table } from "../dom.js";
import { duration, number, secondsBetween } from "../format.js";

const grid = { left: 4, right: 16, top: 14, bottom: 4 };
const spansDecades = (values) => Math.min(...values) > 0 && Math.max(...values) > 30 * Math.min(...values);

function history(sweep, complete) {
  const better = sweep.goal === "maximize" ? Math.max : Math.min;
  let best = complete[0]?.value;
  const rows = ({ data: { trial } }) => [
    `Trial ${trial.number}`,
    [PALETTE[0], sweep.metric, number(trial.value)],
    ...Object.entries(trial.params).map(([name, value]) => [null, name, number(value)]),
  ];
  return {
    grid,
    xAxis: axis({ min: 0, max: sweep.trials - 1, minInterval: 1, splitLine: { show: false } }),
    yAxis: axis({ type: spansDecades(complete.map((trial) => trial.value)) ? "log" : "value" }),
    tooltip: tooltip("item", rows),
    series: [
      { type: "scatter", symbolSize: 8, data: complete.map((trial) => ({ value: [trial.number, trial.value], trial })) },
      {
        type: "line",
        step: "end",
        silent: true,
        showSymbol: false,
        data: complete.map((trial) => [trial.number, (best = better(best, trial.value))]),
      },
    ],
  };
}

function parallel(sweep, space, complete) {
  const values = complete.map((trial) => trial.value);
  const axes = [...space, { name: sweep.metric, log: spansDecades(values) }];
  const place = ({ log, choices }, value) => (choices ? String(value) : log ? Math.log10(value) : value);
  const worstFirst = complete.toSorted((a, b) => (sweep.goal === "maximize" ? 1 : -1) * (a.value - b.value));
  const lineStyle = (rank) =>
    rank === complete.length - 1
      ? { color: PALETTE[1], width: 3, opacity: 1 }
      : { color: PALETTE[0], width: 1.4, opacity: 0.3 + 0.6 * (rank / complete.length) ** 3 };
  return {
    parallel: { left: 50, right: 70, top: 36, bottom: 14 },
    parallelAxis: axes.map((one, dim) => ({
      dim,
      name: one.name,
      ...(one.choices ? { type: "category", data: one.choices.map(String) } : { min: "dataMin", max: "dataMax" }),
      nameTextStyle: { color: colour("text"), fontWeight: 600 },
      axisLine: { lineStyle: { color: colour("soft") } },
      axisLabel: { color: colour("soft"), hideOverlap: true, formatter: (at) => number(one.log ? Number((10 ** at).toPrecision(2)) : at) },
    })),
    series: {
      type: "parallel",
      data: worstFirst.map((trial, rank) => ({
        value: [...space.map((one) => trial.params[one.name]), trial.value].map((value, n) => place(axes[n], value)),
        lineStyle: lineStyle(rank),
      })),
    },
  };
}

const importance = (shares) => ({
  grid: { ...grid, right: 44 },
  xAxis: { type: "value", show: false },
  yAxis: axis({ type: "category", inverse: true, data: shares.map(([name]) => name), axisLabel: { color: colour("text"), fontSize: 12 } }),
  series: {
    type: "bar",
    barMaxWidth: 22,
    itemStyle: { borderRadius: 4 },
    label: { show: true, position: "right", color: colour("soft"), formatter: ({ value }) => `${Math.round(100 * value)}%` },
    data: shares.map(([, share]) => share),
  },
});

const columns = (sweep, space) => [
  { head: "Trial", cell: (one) => [runLink(one.id, one.number), one.id === sweep.best?.id && chip("best")], by: (one) => one.number },
  { head: "State", cell: (one) => [badge(one.state), one.state === "fail" && h("small", null, one.reason)], by: (one) => one.state },
  { head: sweep.metric, numeric: true, cell: (one) => number(one.value), by: (one) => one.value },
  ...space.map(({ name }) => ({ head: name, numeric: true, cell: (one) => number(one.params[name]), by: (one) => one.params[name] })),
  { head: "Time", numeric: true, cell: (one) => duration(secondsBetween(one.started, one.ended)) },
];

export function sweepBody({ id, spec, sweep: first }) {
  const charts = { history: chart(".tall"), parallel: chart(".tall"), importance: chart(".tall") };
  const [list, choice, tooFew] = [h("div"), chooser(), empty("It takes four trials with values that differ.")];
  const order = { head: first.metric, down: first.goal === "maximize" };
  let drawn = -1;
  charts.history.instance.on("click", ({ data }) => location.assign(runLink(data.trial.id).href));
  return {
    elements: [
      h(
        "div.pair.uneven",
        null,
        card(["History", h("small", null, `${first.metric} of each trial, and the best so far`)], charts.history.element),
        card("Importance", tooFew, charts.importance.element),
      ),
      card(["Parallel coordinates", h("small", null, "drag along an axis to filter")], charts.parallel.element),
      card(["Trials", choice.link], list),
      card("Spec", h("pre.spec", null, spec)),
    ],
    async update({ sweep }) {
      const { space, trials } = await get(runUrl(id, "/trials"));
      refill(list, trials, () => table([choice.column, ...columns(sweep, space)], trials, order, 50));
      const complete = trials.filter((trial) => trial.state === "complete");
      if (complete.length === drawn) return;
      charts.history.draw(() => history(sweep, complete));
      charts.parallel.draw(() => parallel(sweep, space, complete));
      const shares = (await get(runUrl(id, "/importance"))).importance;
      [tooFew.hidden, charts.importance.element.hidden] = [shares.length > 0, !shares.length];
      charts.importance.draw(() => importance(shares));
      drawn = complete.length;
    },
  };
}
