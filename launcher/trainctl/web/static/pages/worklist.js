// Every run of the team, to search, filter and sort.

import { get, keepUpdating, showProblem } from "../data.js";
import { badge, chooser, empty, fill, h, labelChips, refill, runLink, stat, table, title } from "../dom.js";
import { clock, dollars, duration, number } from "../format.js";

const total = (runs, key) => runs.reduce((sum, run) => sum + (run[key] ?? 0), 0);
const tally = (values) => [...Map.groupBy(values, (value) => value)].sort((a, b) => b[1].length - a[1].length);

const searchable = (run) =>
  [run.id, run.name, run.owner, run.cloud, run.machine, run.reason, run.git?.commit]
    .concat(Object.entries(run.labels).map((label) => label.join("=")))
    .join(" ")
    .toLowerCase();

function columns(metric) {
  const value = (run) => (Object.hasOwn(run.metrics, metric) ? run.metrics[metric] : undefined);
  const name = (run) => [
    h("div.name", null, runLink(run.id, run.name), labelChips(run.labels)),
    h("small", null, run.id, run.sweep && ` · sweep of ${run.sweep.trials}`),
  ];
  const state = (run) => [
    badge(run.state),
    run.idle_since && h("span.badge.idle", null, "idle GPUs"),
    run.state === "failed" && h("small", null, run.reason),
  ];
  return [
    { head: "Run", cell: name, by: (run) => run.name.toLowerCase() },
    { head: "State", cell: state, by: (run) => run.state },
    { head: "Owner", cell: (run) => run.owner, by: (run) => run.owner },
    { head: "Cloud", cell: (run) => run.cloud, by: (run) => run.cloud },
    { head: "GPUs", numeric: true, cell: (run) => run.gpus, by: (run) => run.gpus },
    { head: "Started", cell: (run) => clock(run.created), by: (run) => run.created },
    { head: "Time", numeric: true, cell: (run) => duration(run.seconds), by: (run) => run.seconds },
    { head: "Cost", numeric: true, cell: (run) => dollars(run.cost_usd), by: (run) => run.cost_usd },
    { head: `Last ${metric || "metric"}`, numeric: true, cell: (run) => number(value(run)), by: (run) => Number(value(run)) },
  ];
}

export function show(main) {
  const query = new URLSearchParams(location.search);
  const order = { head: "Started", down: true };
  const [stats, list, choice] = [h("div.stats"), h("section.card.flush"), chooser()];
  const control = (tag, name, properties) =>
    h(tag, {
      name,
      ariaLabel: name,
      ...properties,
      oninput({ target }) {
        target.value ? query.set(name, target.value) : query.delete(name);
        history.replaceState(null, "", `?${query}`);
        draw();
      },
    });
  const search = control("input", "search", { type: "search", placeholder: "Search names, owners, labels", value: query.get("search") });
  const [state, owner, metric] = ["state", "owner", "metric"].map((name) => control("select", name));
  let runs = [];

  function offer(select, values, all) {
    const wanted = query.get(select.name);
    const options = [...new Set([...values, ...(wanted ? [wanted] : [])])];
    const option = (value, text = value) => h("option", { value, selected: value === wanted }, text);
    refill(select, options, () => [all && option("", all), options.map((value) => option(value))]);
    select.hidden = !options.length;
  }

  function draw() {
    offer(state, runs.map((run) => run.state).sort(), "Any state");
    offer(owner, runs.map((run) => run.owner).sort(), "Any owner");
    offer(metric, tally(runs.flatMap((run) => Object.keys(run.metrics))).map(([name]) => name));
    const words = search.value.toLowerCase().split(/\s+/);
    const found = runs.filter(
      (run) =>
        [state, owner].every(({ name, value }) => !value || run[name] === value) &&
        words.every((word) => searchable(run).includes(word)),
    );
    fill(
      stats,
      stat("Runs", number(found.length)),
      stat("Live", found.filter((run) => !run.ended).length),
      stat("GPUs in use", total(found, "gpus_held")),
      stat("Estimated cost", dollars(total(found, "cost_usd"))),
    );
    const nothing = runs.length ? "No run matches." : "There are no runs yet. Start with 'trainctl init'.";
    refill(list, [found, metric.value], () =>
      found.length ? table([choice.column, ...columns(metric.value)], found, order, 100) : empty(nothing),
    );
  }

  fill(main, title("Runs"), stats, h("div.toolbar", null, search, state, owner, metric, choice.link), list);
  keepUpdating(4, async () => {
    const found = await get("/api/runs");
    showProblem(found.warnings.join("\n"));
    draw((runs = found.runs));
  });
}
