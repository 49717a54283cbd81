// The options of a sweep's three charts.

import { axis, colour, PALETTE, tooltip } from "../charts.js";
import { distinct, number, tick } from "../format.js";
import { stateOf } from "../states.js";

const grid = { left: 4, right: 16, top: 14, bottom: 4 };
const spansDecades = (values) => Math.min(...values) > 0 && Math.max(...values) > 30 * Math.min(...values);
const hasValue = (trial) => typeof trial.value === "number";
const completeOf = (trials) => trials.filter((trial) => trial.state === "complete");

/** A trial that ended without a value is drawn at the foot of the chart, against an axis of its own. */
export function history(sweep, trials) {
  const better = sweep.goal === "maximize" ? Math.max : Math.min;
  const complete = completeOf(trials);
  const format = distinct(trials.map((trial) => trial.value));
  let best = complete[0]?.value;
  const rows = ({ color, data: { trial } }) => [
    `Trial ${trial.number}, ${stateOf(trial)}`,
    [color, sweep.metric, hasValue(trial) ? format(trial.value) : "none"],
    ...Object.entries(trial.params).map(([name, value]) => [null, name, number(value)]),
  ];
  const dots = (name, color, symbol, own, yAxisIndex = 0) => ({
    type: "scatter",
    name,
    color,
    symbol,
    symbolSize: 9,
    yAxisIndex,
    data: own.map((trial) => ({ value: [trial.number, yAxisIndex ? 0.03 : trial.value], trial })),
  });
  const [pruned, failed] = ["pruned", "fail"].map((state) => trials.filter((trial) => trial.state === state));
  const bestSoFar = complete.map((trial) => [trial.number, (best = better(best, trial.value))]);
  const series = [
    dots("succeeded", PALETTE[0], "circle", complete),
    { type: "line", name: "best so far", color: PALETTE[1], step: "end", silent: true, symbol: "none", data: bestSoFar },
    dots("pruned", colour("soft"), "diamond", pruned.filter(hasValue)),
    dots("pruned", colour("soft"), "diamond", pruned.filter((trial) => !hasValue(trial)), 1),
    dots("failed", colour("bad"), "triangle", failed, 1),
  ];
  const values = trials.filter(hasValue).map((trial) => trial.value);
  return {
    grid: { ...grid, top: 34 },
    legend: { top: 0, selectedMode: false, itemHeight: 9, itemWidth: 14, textStyle: { color: colour("soft") } },
    xAxis: axis({ min: 0, max: Math.max(sweep.trials, trials.length) - 1, minInterval: 1, splitLine: { show: false } }),
    yAxis: [axis({ type: spansDecades(values) ? "log" : "value" }), { type: "value", min: 0, max: 1, show: false }],
    tooltip: tooltip("item", rows),
    series: series.filter((one) => one.data.length),
  };
}

/** Returns the axes of the parallel coordinates. Each has `place`, which says where a trial is on it. */
export function axesOf(sweep, space, trials) {
  const settings = space.map((one) => ({ ...one, of: (trial) => trial.params[one.name] }));
  const log = spansDecades(trials.filter(hasValue).map((trial) => trial.value));
  return [...settings, { name: sweep.metric, log, of: (trial) => trial.value }].map((one) => ({
    ...one,
    place(trial) {
      const value = one.of(trial);
      if (value === null) return null;
      if (one.choices) return one.choices.indexOf(value);
      return one.log ? Math.log10(value) : value;
    },
  }));
}

function axisLabel({ log, whole }, at) {
  if (!log) return number(at);
  return whole ? tick(Math.round(10 ** at)) : number(Number((10 ** at).toPrecision(2)));
}

export function parallel(sweep, axes, trials) {
  const worstFirst = completeOf(trials).sort((a, b) => (sweep.goal === "maximize" ? 1 : -1) * (a.value - b.value));
  const line = (trial, lineStyle) => ({ value: axes.map((one) => one.place(trial)), lineStyle });
  const styleOf = (rank) =>
    rank === worstFirst.length - 1
      ? { color: PALETTE[1], width: 3, opacity: 1 }
      : { color: PALETTE[0], width: 1.4, opacity: 0.3 + 0.6 * (rank / worstFirst.length) ** 3 };
  return {
    parallel: { left: 50, right: 70, top: 36, bottom: 14 },
    parallelAxis: axes.map((one, dim) => ({
      dim,
      id: `axis-${dim}`,
      name: one.name,
      ...(one.choices ? { type: "category", data: one.choices.map(String) } : { min: "dataMin", max: "dataMax" }),
      minInterval: one.whole && !one.log ? 1 : 0,
      nameTextStyle: { color: colour("text"), fontWeight: 600 },
      axisLine: { lineStyle: { color: colour("soft") } },
      z: 3, // the labels lie above the lines
      axisLabel: { color: colour("soft"), backgroundColor: colour("card"), padding: 1, hideOverlap: true, formatter: (at) => axisLabel(one, at) },
    })),
    series: {
      type: "parallel",
      data: [
        ...trials.filter((trial) => trial.state === "pruned").map((trial) => line(trial, { color: colour("soft"), width: 1, opacity: 0.3 })),
        ...worstFirst.map((trial, rank) => line(trial, styleOf(rank))),
      ],
    },
  };
}

export const importance = (shares) => ({
  grid: { ...grid, right: 44 },
  xAxis: { type: "value", show: false },
  yAxis: axis({ type: "category", inverse: true, data: shares.map(([name]) => name), axisLabel: { color: colour("text"), fontSize: 12, formatter: String } }),
  series: {
    type: "bar",
    barMaxWidth: 22,
    itemStyle: { borderRadius: 4 },
    label: {
      show: true,
      position: "right",
      color: colour("soft"),
      formatter: ({ value }) => (value ? `${Math.max(1, Math.round(100 * value))}%` : "no clear effect"),
    },
    data: shares.map(([, share]) => share),
  },
});
