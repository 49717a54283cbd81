// Where a run's time went, its attempts, and its restore points.

import { command } from "../copy.js";
import { badge, empty, h } from "../dom.js";
import { bytes, clock, duration, number, secondsBetween } from "../format.js";
import { stateOf } from "../states.js";
import { table } from "../table.js";

const KINDS = {
  training: "Training that did not have to be done again",
  starting: "Starting VMs, setup and restoring",
  waiting: "Waiting for VMs or for its turn",
  repeated: "Training that was lost, and had to be done again",
};
const NO_VMS = "No VMs";

export const where = ({ zone, spot }) => [zone, spot ? "spot" : "on demand"].filter(Boolean).join(", ");

export function timeSpent({ time, history }) {
  const part = ([kind, title]) => h("span", { title }, h(`i.dot.${kind}`), `${kind} ${duration(time[kind])}`);
  const marks = history.some((one) => one.ended_by) && h("span", null, h("i.dot.mark"), "an attempt was cut short");
  return h("p.legend", null, Object.entries(KINDS).map(part), marks);
}

function ending({ ended_by: cause, node }) {
  const who = node === null ? "a node" : `node ${node}`;
  return { notice: `${who} was preempted, with notice`, lost: `${who} was lost`, failed: `the command failed on ${who}` }[cause];
}

/** Draws a row for each zone and way of buying. Waiting has a row of its own, at the foot. */
export function timeline(run, spans) {
  const whole = spans.at(-1)?.end ?? 1;
  const percent = (seconds) => `${Math.max(0, Math.min(100, (100 * seconds) / whole))}%`;
  const rowOf = (span) => {
    const place = span.attempt ? run.history[span.attempt - 1] : run.placement;
    return span.kind === "waiting" || !place ? NO_VMS : where(place);
  };
  const bar = ({ kind, start, end, attempt }) =>
    h(`div.span.${kind}`, {
      title: `${attempt ? `Attempt ${attempt}: ` : ""}${kind} for ${duration(end - start)}`,
      style: { left: percent(start), width: percent(end - start) },
    });
  const interruption = (attempt) =>
    h("div.interruption", {
      title: `Attempt ${attempt.attempt}: ${ending(attempt)}`,
      style: { left: percent(spans.findLast((span) => span.attempt === attempt.attempt)?.end ?? 0) },
    });
  const row = ([name, own]) => [
    h("small", null, name),
    h("div.track", null, own.map(bar), run.history.filter((one) => one.ended_by && where(one) === name).map(interruption)),
  ];
  const ticks = [0, whole / 2, whole].map((seconds) => h("small", null, duration(seconds, whole < 10)));
  const rows = [...Map.groupBy(spans, rowOf)].sort(([a], [b]) => (a === NO_VMS) - (b === NO_VMS));
  return h("div.timeline", null, rows.map(row), h("span"), h("div.ticks", null, ticks));
}

export function attemptTable(run) {
  const columns = [
    { head: "Attempt", cell: (one) => one.attempt },
    { head: "Started", cell: (one) => clock(one.started) },
    { head: "Where", cell: where },
    { head: "Ran for", cell: (one) => duration(secondsBetween(one.started, one.ended)) },
    { head: "Ended", cell: (one) => ending(one) ?? (run.ended && (run.reason ?? stateOf(run))) },
    { head: "From step", numeric: true, cell: (one) => number(one.from_step) },
    { head: "Steps lost", numeric: true, cell: (one) => one.ended_by && (one.steps_lost ?? "unknown") },
    { head: "Recovered in", numeric: true, cell: (one) => one.recovery_seconds !== null && duration(one.recovery_seconds) },
  ];
  return run.history.length ? table(columns, run.history) : empty("The command has not started.");
}

export function restorePoints({ id, checkpoints }) {
  const columns = [
    { head: "Number", cell: (point) => point.number },
    { head: "Step", numeric: true, cell: (point) => number(point.step) },
    { head: "Size", numeric: true, cell: (point) => bytes(point.bytes) },
    { head: "Published", cell: (point) => clock(point.published) },
    { head: "State", cell: (point) => badge(point.state) },
    { head: "Fetch it with", cell: (point) => command(`trainctl download ${id} --from-checkpoint ${point.number} -o checkpoint`) },
  ];
  if (!checkpoints.length) return empty("None. A job keeps what it saves into $TRAINCTL_CHECKPOINT_DIR.");
  return table(columns, checkpoints, { limit: 10 });
}
