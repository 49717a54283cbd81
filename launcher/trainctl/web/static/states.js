// A run's or a trial's state, in the same words on every page.

import { badge, h } from "./dom.js";
import { clock, count } from "./format.js";

const TRIAL_STATES = { complete: "succeeded", fail: "failed" };

export const stateOf = (run) => (run.reason === "pruned" ? "pruned" : (TRIAL_STATES[run.state] ?? run.state));

const flag = (text, title = "") => h("span.badge.attention", { title }, text);

export const stateBadges = (run) => [
  badge(stateOf(run)),
  stateOf(run) === "failed" && h("small", null, run.reason),
  run.waiting?.for === "run" && h("small", null, `after ${run.after}`),
  run.kept_until && flag(`nodes kept until ${clock(run.kept_until)}`),
  run.idle_since && flag("idle GPUs"),
  run.stalled_since && flag("no progress"),
  run.warnings?.length > 0 && flag(count(run.warnings.length, "warning"), run.warnings.join("\n")),
  run.purged && h("span.badge", null, "purged"),
];
