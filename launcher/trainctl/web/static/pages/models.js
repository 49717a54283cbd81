// The registry.

import { get, showProblem } from "../data.js";
import { card, chip, empty, fill, h, labelChips, runLink, table, title } from "../dom.js";
import { bytes, clock, commit, count, number } from "../format.js";

const metrics = (model) => Object.entries(model.metrics).slice(0, 3).map(([name, value]) => chip(`${name} ${number(value)}`));

const columns = [
  { head: "Version", cell: (model) => [h("b", null, model.version), model.aliases.map((alias) => h("span.badge.succeeded", null, alias))] },
  { head: "From", cell: (model) => [h("div", null, runLink(model.run)), h("small", null, model.path, model.git && ` · ${commit(model.git)}`)] },
  { head: "Registered", cell: (model) => [h("div", null, clock(model.created)), h("small", null, model.owner)] },
  { head: "Last metrics", cell: metrics },
  { head: "Metadata", cell: (model) => labelChips(model.metadata) },
  { head: "Size", numeric: true, cell: (model) => [h("div", null, bytes(model.bytes)), h("small", null, count(model.files.length, "file"))] },
];

export async function show(main) {
  const { models, warnings } = await get("/api/models");
  showProblem(warnings.join("\n"));
  const cards = [...Map.groupBy(models, (model) => `${model.cloud}/${model.name}`).values()].map((versions) => {
    const [{ name, cloud }] = versions;
    const command = h("code.aside", null, `trainctl model download ${name} -o ${name}`);
    return card([name, h("small", null, cloud), command], table(columns, versions, {}, 10));
  });
  const none = empty("There are none. Make one with 'trainctl model register RUN PATH --name NAME'.");
  fill(main, title("Models"), cards.length ? cards : h("section.card", null, none));
}
