// The registry.

import { command, exact } from "../copy.js";
import { get, showProblem } from "../data.js";
import { card, empty, fill, h, labelChips, runLink, title } from "../dom.js";
import { bytes, clock, commit, count, distinct } from "../format.js";
import { table } from "../table.js";

function metrics(model, versions) {
  const format = (name) => distinct(versions.map((version) => version.metrics[name]));
  const chips = Object.entries(model.metrics).map(([name, value]) => h("span.chip", null, `${name} `, exact(value, format(name))));
  return h("div.badges", null, chips);
}

const download = ({ name, version, cloud }, needsCloud) =>
  command(`trainctl model download ${name}@${version} -o ${name}${needsCloud ? ` --cloud ${cloud}` : ""}`);

const columns = (versions, needsCloud) => [
  { head: "Version", cell: (model) => [h("b", null, model.version), model.aliases.map((alias) => h("span.badge.succeeded", null, alias))] },
  { head: "From", cell: (model) => [h("div", null, runLink(model.run)), h("small", null, model.path, model.git && ` · ${commit(model.git)}`)] },
  { head: "Registered", cell: (model) => [h("div", null, clock(model.created)), h("small", null, model.owner)] },
  { head: "Last metrics", cell: (model) => metrics(model, versions) },
  { head: "Metadata", cell: (model) => h("div.badges", null, labelChips(model.metadata)) },
  { head: "Size", numeric: true, cell: (model) => [h("div", null, bytes(model.bytes)), h("small", null, count(model.files.length, "file"))] },
  { head: "Fetch it with", cell: (model) => download(model, needsCloud) },
];

export async function show(main) {
  const { models, warnings } = await get("/api/models");
  showProblem(warnings.join("\n"));
  const cards = [...Map.groupBy(models, (model) => `${model.cloud}/${model.name}`).values()].map((versions) => {
    const [{ name, cloud }] = versions;
    const needsCloud = models.some((other) => other.name === name && other.cloud !== cloud);
    return card([name, h("small", null, cloud)], table(columns(versions, needsCloud), versions, { limit: 10 }));
  });
  const none = empty("There are none. Make one with 'trainctl model register RUN PATH --name NAME'.");
  fill(main, title("Models"), cards.length ? cards : h("section.card", null, none));
}
