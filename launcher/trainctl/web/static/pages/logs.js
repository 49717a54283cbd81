// A run's log. It shows the end, which follows new lines, or the hits of a search, or the lines around one hit.

import { param, setParam } from "../address.js";
import { input, select } from "../controls.js";
import { get, runUrl, showProblem, stream } from "../data.js";
import { fill, h } from "../dom.js";
import { count, plain, timeOfDay } from "../format.js";

const MAX_LINES = 5000;
const TYPING_PAUSE_MS = 250;

const place = (line) => JSON.stringify({ [line.source]: line.position });
const filters = () => ({ node: param("node"), attempt: param("attempt") });
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, n) => first + n);

function ignoreAbort(error) {
  if (error.name !== "AbortError") throw error;
}

function highlighted(text) {
  const wanted = param("grep");
  return wanted ? text.split(wanted).flatMap((part, n) => (n ? [h("mark", null, wanted), part] : [part])) : text;
}

export function logView(id) {
  const [earlier, later] = [h("button.more", null, "Show earlier lines"), h("button.more")];
  const [list, status] = [h("div.lines"), h("p.log-status", { role: "status" })];
  const box = h("div.log", { tabIndex: 0 }, earlier, list, later);
  const url = runUrl(id, "/logs");
  let [lines, cursor, newestAttempt, typing] = [[], {}, 0, null];
  let view = null; // this is aborted when the reader asks for something else

  function jumpTo(where) {
    setParam("line", where);
    restart();
  }

  function rows(line) {
    const isHit = param("grep") && !param("line");
    const row = h(
      place(line) === param("line") ? "div.line.chosen" : "div.line",
      null,
      h("time", null, timeOfDay(line.at)),
      h("i", null, line.label),
      h("span", null, highlighted(plain(line.text))),
      isHit && h("button.toggle", { onclick: () => jumpTo(place(line)) }, "context"),
    );
    if (line.attempt <= newestAttempt) return [row];
    newestAttempt = line.attempt;
    return [h("div.attempt-mark", null, `Attempt ${line.attempt}`), row];
  }

  function append(more) {
    lines.push(...more);
    list.append(...more.flatMap(rows));
  }

  function replace(all) {
    [lines, newestAttempt] = [[], 0];
    fill(list);
    append(all);
  }

  /** Returns the reply, or throws if the reader has asked for something else since. */
  const ask = (query) => get(url, query, view.signal);

  async function follow() {
    const after = cursor;
    const reply = await ask({ ...filters(), after: JSON.stringify(after) });
    if (after !== cursor) return; // another request has brought these lines
    const isAtEnd = box.scrollTop + box.clientHeight > box.scrollHeight - 30;
    cursor = reply.cursor;
    if (reply.skipped) replace(reply.lines);
    else append(reply.lines);
    const isTooLong = isAtEnd && lines.length > MAX_LINES;
    if (isTooLong) replace(lines.slice(-MAX_LINES / 2));
    if (reply.skipped || isTooLong) earlier.hidden = false;
    status.textContent = lines.length ? "" : `Nothing has been printed${param("node") || param("attempt") ? " there" : ""}.`;
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }

  async function showEarlier() {
    const before = Object.fromEntries(Object.entries(cursor).map(([source, chunks]) => [source, [chunks + 1, 0]]));
    for (const line of lines.toReversed()) before[line.source] = line.position;
    const reply = await ask({ ...(param("line") ? {} : filters()), before: JSON.stringify(before) });
    const fromEnd = box.scrollHeight - box.scrollTop;
    replace([...reply.lines, ...lines]);
    earlier.hidden = !reply.skipped;
    box.scrollTop = box.scrollHeight - fromEnd;
  }

  async function showLater() {
    const reply = await ask({ from: place(lines.at(-1)) });
    append(reply.lines.slice(1));
    later.hidden = !reply.skipped;
  }

  async function showContext() {
    const back = h("button.toggle", { onclick: () => jumpTo("") }, param("grep") ? "Back to the hits" : "Back to the end");
    fill(status, "These are one node's lines around the hit. ", back);
    const [above, below] = await Promise.all(["before", "from"].map((side) => ask({ [side]: param("line"), context: 1 })));
    replace([...above.lines, ...below.lines]);
    [earlier.hidden, later.hidden, later.textContent] = [!above.skipped, !below.skipped, "Show later lines"];
    box.scrollTop = (list.querySelector(".chosen")?.offsetTop ?? 0) - box.clientHeight / 2;
  }

  async function showHits() {
    [status.textContent, later.hidden, later.textContent] = ["Searching…", true, "Show more hits"];
    for await (const item of stream(runUrl(id, "/search"), { ...filters(), text: param("grep"), skip: lines.length }, view.signal)) {
      if ("text" in item) append([item]);
      else later.hidden = !item.more;
    }
    if (!lines.length) status.textContent = "No line has that text. Capitals count.";
    else status.textContent = later.hidden ? count(lines.length, "hit") : `The first ${count(lines.length, "hit")}`;
  }

  async function perform(action) {
    earlier.disabled = later.disabled = true;
    await action().catch(ignoreAbort).catch((error) => showProblem(error.message));
    earlier.disabled = later.disabled = false;
  }

  function restart() {
    view?.abort();
    [view, cursor, earlier.hidden, later.hidden] = [new AbortController(), {}, true, true];
    replace([]);
    if (param("line")) return perform(showContext);
    return perform(param("grep") ? showHits : follow);
  }

  earlier.onclick = () => perform(showEarlier);
  later.onclick = () => perform(param("line") ? showLater : showHits);
  const search = input("grep", "Search the log", () => {
    view.abort();
    clearTimeout(typing);
    typing = setTimeout(() => jumpTo(""), TYPING_PAUSE_MS);
  });
  search.onkeydown = ({ key }) => key === "Enter" && search.oninput();
  const [node, ofAttempt] = [select("node", "Node", () => jumpTo("")), select("attempt", "Attempt", () => jumpTo(""))];

  return {
    element: h("div", null, h("div.toolbar", null, search, node, ofAttempt), status, box),
    async update(run) {
      node.offer([["", "All nodes"], ...range(0, run.nodes - 1).map((n) => [n, `Node ${n}`])]);
      ofAttempt.offer([["", "All attempts"], [0, "Setup"], ...range(1, run.attempts).map((n) => [n, `Attempt ${n}`])]);
      if (!view) restart();
      else if (!param("grep") && !param("line")) await follow().catch(ignoreAbort);
    },
  };
}
