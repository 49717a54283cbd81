// The team's GPUs against its quota, and its costs.

import { param } from "../address.js";
import { select } from "../controls.js";
import { get, keepUpdating, showProblem } from "../data.js";
import { card, empty, fill, h, meter, refill, runLink, title } from "../dom.js";
import { count, dollars, duration, number } from "../format.js";
import { stateBadges } from "../states.js";
import { table } from "../table.js";

function gpus({ cloud, in_use: used, quota, holders, queued }) {
  const columns = [
    { head: "Run", cell: (run) => runLink(run.id, run.name) },
    { head: "State", cell: stateBadges },
    { head: "Owner", cell: (run) => run.owner },
    { head: "Time", numeric: true, cell: (run) => duration(run.seconds) },
    { head: "GPUs", numeric: true, cell: (run) => run.gpus_held || run.gpus },
  ];
  const runs = [...holders, ...queued];
  return card(
    `GPUs on ${cloud}`,
    h("p.figure", null, h("strong", null, used), quota === null ? " in use, with no quota" : ` of ${quota} in use`),
    quota !== null && meter(used / (quota || 1)),
    runs.length > 0 && table(columns, runs),
  );
}

function spending(heading, head, groups) {
  const key = groups.some((group) => group.cost_usd) ? "cost_usd" : "runs";
  const most = Math.max(...groups.map((group) => group[key]));
  const cost = (group) => [h("div", null, dollars(group.cost_usd)), group.unpriced > 0 && h("small", null, `and ${count(group.unpriced, "run")} unpriced`)];
  const columns = [
    { head, cell: (group) => group.name ?? h("small", null, "without it") },
    { head: key === "runs" ? "By runs" : "By cost", cell: (group) => meter(group[key] / most) },
    { head: "Runs", numeric: true, cell: (group) => group.runs },
    { head: "GPU hours", numeric: true, cell: (group) => number(group.gpu_hours) },
    { head: "Cost", numeric: true, cell: cost },
  ];
  return card(heading, groups.length ? h("div.spending", null, table(columns, groups, { limit: 10 })) : empty("No run was live in that time."));
}

export function show(main) {
  const [use, costs] = [h("div"), h("div.pair")];
  const days = select("days", "Period", update, [["", "All time"], [30, "Last 30 days"], [7, "Last 7 days"]]);
  days.classList.add("aside");

  async function update() {
    const team = await get("/api/team", { days: param("days") });
    showProblem(team.warnings.join("\n"));
    refill(use, team.gpus, () => team.gpus.map(gpus));
    refill(costs, [team.owners, team.labels], () => [
      spending("By owner", "Owner", team.owners),
      Object.entries(team.labels).map(([label, groups]) => spending(`By ${label}`, label, groups)),
    ]);
  }

  fill(main, title("Team"), use, h("h2", null, "Estimated cost", days), costs);
  keepUpdating(5, update);
}
