// The end of a run's log, which follows new lines unless the reader has scrolled up.

import { get, runUrl } from "../data.js";
import { h } from "../dom.js";

const MAX_LINES = 5000;
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function logView(id) {
  const element = h("div.log", { tabIndex: 0 });
  let cursor = {};
  const row = ({ at, label, text }) =>
    h("div", null, h("time", null, new Date(1000 * at).toLocaleTimeString("en-GB")), h("i", null, label), h("span", null, text.replace(ESCAPES, "")));

  async function update() {
    const found = await get(runUrl(id, "/logs"), { after: JSON.stringify(cursor) });
    const following = element.scrollTop + element.clientHeight > element.scrollHeight - 30;
    cursor = found.cursor;
    if (found.skipped) element.append(h("div", null, h("i", null, "… earlier lines are in the download")));
    element.append(...found.lines.map(row));
    while (element.childElementCount > MAX_LINES) element.firstChild.remove();
    if (following) element.scrollTop = element.scrollHeight;
  }
  return { element, update };
}
