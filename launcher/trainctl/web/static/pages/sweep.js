// What a sweep's page has below its head: progress, history, importances, parallel coordinates and trials.

import { params, removeParams, setParam } from "../address.js";
import { chart } from "../charts.js";
import { rowSelection } from "../controls.js";
import { exact } from "../copy.js";
import { get, runUrl } from "../data.js";
import { card, chip, empty, fill, h, meter, runLink } from "../dom.js";
import { distinct, duration, secondsBetween } from "../format.js";
import { stateBadges, stateOf } from "../states.js";
import { liveTable } from "../table.js";
import { axesOf, history, importance, parallel } from "./sweep_charts.js";

const AXIS_WIDTH = 110;

function progress(run) {
  const { trials, states } = run.sweep;
  const ended = states.complete + states.pruned + states.fail;
  const parts = Object.entries(states).filter(([, amount]) => amount).map(([state, amount]) => `${amount} ${stateOf({ state })}`);
  const figure = h("p.figure", null, h("strong", null, ended), ` of ${trials} trials have ended`, parts.length > 0 && `: ${parts.join(", ")}`);
  const spent = ["training", "starting", "waiting"].map((kind) => `${duration(run.time[kind])} ${kind}`);
  return [figure, meter(ended / trials), h("p.legend", null, `Its workers spent ${spent.join(", ")}, on average.`)];
}

function columns(sweep, space, trials) {
  function valueColumn(key, head, of) {
    const format = distinct(trials.map(of));
    return { key, head, numeric: true, cell: (trial) => exact(of(trial), format), by: of };
  }
  const seconds = (trial) => secondsBetween(trial.started, trial.ended);
  return [
    { head: "Trial", cell: (one) => [runLink(one.id, one.number), one.id === sweep.best?.id && chip("best")], by: (one) => one.number },
    { head: "State", cell: stateBadges, by: stateOf },
    valueColumn("value", sweep.metric, (trial) => trial.value),
    ...space.map(({ name }) => valueColumn(`setting.${name}`, name, (trial) => trial.params[name])),
    { head: "Time", numeric: true, cell: (trial) => duration(seconds(trial)), by: seconds },
  ];
}

/** The address has each dragged range in the setting's own units, or as indices of its choices. */
const rangesOf = (axis) =>
  params(`range.${axis.name}`)
    .map((range) => range.split(",").map((end) => (axis.log ? Math.log10(end) : Number(end))))
    .filter(([low, high]) => low <= high);

function setRanges(axis, ranges) {
  const text = (end) => Number((axis.log ? 10 ** end : end).toPrecision(8));
  setParam(`range.${axis.name}`, ranges.map((range) => range.map(text).join(",")));
}

function isInRanges(axis, trial) {
  const [ranges, place] = [rangesOf(axis), axis.place(trial)];
  return !ranges.length || ranges.some(([low, high]) => place !== null && low <= place && place <= high);
}

export function sweepBody({ id, spec, sweep: first }) {
  const charts = { history: chart(".tall"), parallel: chart(".tall"), importance: chart(".tall") };
  const [list, choice] = [liveTable({ sort: first.goal === "maximize" ? "-value" : "value", limit: 50 }), rowSelection()];
  const [done, matching, clear] = [h("section.card.progress"), h("small"), h("button.toggle", null, "clear filter")];
  const unclear = empty("It cannot tell yet. No setting's effect on these trials stands out from chance.");
  let [sweep, space, trials, axes, drawn] = [first, [], [], [], null];

  function drawTable() {
    const shown = trials.filter((trial) => axes.every((axis) => isInRanges(axis, trial)));
    clear.hidden = axes.every((axis) => !rangesOf(axis).length);
    matching.textContent = clear.hidden ? "" : `${shown.length} of ${trials.length} are in the dragged ranges`;
    list.update([choice.column, ...columns(sweep, space, trials)], shown);
  }

  function showRanges() {
    axes.forEach((axis, parallelAxisIndex) =>
      charts.parallel.instance.dispatchAction({ type: "axisAreaSelect", parallelAxisIndex, intervals: rangesOf(axis) }, { silent: true }),
    );
  }

  charts.history.instance.on("click", ({ data }) => location.assign(runLink(data.trial.id).href));
  charts.parallel.instance.on("axisareaselected", ({ parallelAxisId, intervals }) => {
    const index = charts.parallel.instance.getOption().parallelAxis.findIndex((axis) => axis.id === parallelAxisId);
    setRanges(axes[index], intervals);
    drawTable();
  });
  clear.onclick = () => {
    removeParams("range.");
    showRanges();
    drawTable();
  };

  return {
    elements: [
      done,
      h(
        "div.pair.uneven",
        null,
        card(["History", h("small", null, `${first.metric} of each trial`)], charts.history.element),
        card("Importance", unclear, charts.importance.element),
      ),
      card(["Parallel coordinates", h("small", null, "drag along an axis to filter the trials")], h("div.scrolls", null, charts.parallel.element)),
      card(["Trials", matching, clear, choice.link], list.element),
      card("Spec", h("pre.spec", null, spec)),
    ],
    async update(run) {
      fill(done, progress(run));
      ({ space, trials } = await get(runUrl(id, "/trials")));
      sweep = run.sweep;
      axes = axesOf(sweep, space, trials);
      charts.parallel.element.style.minWidth = `${AXIS_WIDTH * axes.length}px`;
      drawTable();
      const ended = trials.filter((trial) => trial.ended).length;
      if (ended === drawn) return;
      charts.history.draw(() => history(sweep, trials));
      charts.parallel.draw(() => parallel(sweep, axes, trials));
      showRanges();
      const shares = (await get(runUrl(id, "/importance"))).importance;
      [unclear.hidden, charts.importance.element.hidden] = [shares.length > 0, !shares.length];
      charts.importance.draw(() => importance(shares));
      drawn = ended;
    },
  };
}
