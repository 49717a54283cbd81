// The head of a run's, a trial's or a sweep's page: what it is, what needs attention, and its main figures.

import { command, exact } from "../copy.js";
import { get, keepUpdating, runUrl } from "../data.js";
import { badge, fill, h, labelChips, refill, runLink, stat, title } from "../dom.js";
import { clock, commit, count, dollars, duration, number, plain } from "../format.js";
import { stateOf } from "../states.js";
import { runBody } from "./run_body.js";
import { sweepBody } from "./sweep.js";
import { where } from "./timeline.js";

const labelLink = (label) => h("a.chip", { href: `/?${new URLSearchParams({ label })}` }, label);

function heading(run) {
  const isPlain = run.placement?.zone === run.cloud && !run.placement.spot; // `local` has one zone unless a spec names more
  const place = run.placement && !run.waiting && !isPlain && where(run.placement);
  const facts = [run.id, run.owner, `${run.cloud}, ${run.machine}`, place, clock(run.created), commit(run.git)];
  const relations = { "a trial of": run.of_sweep, resumes: run.resumed_from, after: run.after, "on the nodes of": run.on };
  return [
    h("div.heading", null, title(run.name), badge(stateOf(run)), labelChips(run.labels, labelLink)),
    h(
      "p.facts",
      null,
      facts.map((fact) => fact && h("span", null, fact)),
      Object.entries(relations).map(([words, id]) => id && h("span", null, `${words} `, runLink(id))),
      Object.entries(run.params).map(([name, value]) => h("span.chip", null, `${name} = `, exact(value))),
    ),
  ];
}

function notices(run) {
  const notice = (kind, head, ...rest) => h(`div.notice.${kind}`, null, h("b", null, head), " ", rest);
  const lastLines = run.failures.slice(0, 1).map((failure) => h("pre", null, failure.last_lines.map(plain).join("\n")));
  const awaited = run.waiting?.for === "run" ? [runLink(run.after), " to succeed. It has no VMs until then"] : run.waiting?.detail;
  const warnings = h("ul", null, run.warnings.map((warning) => h("li", null, plain(warning))));
  return [
    run.purged && notice("purged", "This run was purged.", "Its logs, metrics, restore points and files are gone."),
    run.ended && run.state !== "succeeded" && notice(run.state, run.reason, plain(run.message), lastLines),
    run.warnings.length > 0 && notice("warnings", `⚠ ${count(run.warnings.length, "warning")}`, warnings),
    run.waiting && notice("waits", "Waiting", `since ${clock(run.waiting.since)}, for `, awaited, "."),
    run.kept_until &&
      notice(
        "kept",
        `Its nodes are kept until ${clock(run.kept_until)},`,
        "and are billed until then. Use them with ",
        command(`trainctl up --on ${run.id}`),
        ", or remove them with ",
        command(`trainctl destroy ${run.id}`),
        ".",
      ),
  ];
}

function onDemand({ cost_usd: cost, on_demand_cost_usd: other }) {
  if (!other || cost === null || cost >= other) return null;
  return `${dollars(other)} on demand, so ${Math.round(100 * (1 - cost / other))}% less`;
}

const stats = (run) => [
  stat("Time", duration(run.seconds)),
  stat("Estimated cost", dollars(run.cost_usd), onDemand(run)),
  stat("Nodes", run.ended ? run.nodes : `${run.nodes_up} of ${run.nodes}`),
  stat("GPUs", run.gpus),
  run.last_progress && stat("Last progress", `${duration(run.progress_age_seconds)} ago`),
  stat("Preemptions", run.preemptions),
  run.sweep ? stat(`Best ${run.sweep.metric}`, exact(run.sweep.best?.value) || "–") : stat("Step", number(run.step) || "–"),
];

export function show(main, name) {
  const [top, figures] = [h("div"), h("div.stats")];
  let [id, body, wasPurged] = [name, null, false];
  keepUpdating(2, async () => {
    const run = await get(runUrl(id));
    id = run.id;
    if (!body || run.purged !== wasPurged) {
      body = run.sweep && !run.purged ? sweepBody(run) : runBody(run);
      wasPurged = run.purged;
      fill(main, top, figures, body.elements);
    }
    refill(top, [run.state, run.warnings, run.placement, run.waiting, run.kept_until, run.purged], () => [heading(run), notices(run)]);
    fill(figures, stats(run));
    await body.update(run);
    return !run.ended || Boolean(run.kept_until);
  });
}
