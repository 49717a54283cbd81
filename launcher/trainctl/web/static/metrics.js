// The charts of a run or a comparison, with their search, groups, smoothing and x axis. Only visible curves are fetched.

import { param, removeParams, setParam } from "./address.js";
import { input, matcher, select } from "./controls.js";
import { curvePanel, zoomOf } from "./curves.js";
import { showProblem } from "./data.js";
import { empty, h, refill } from "./dom.js";
import { count } from "./format.js";

const MOST_WITHOUT_GROUPS = 12;
const CHARTS_AT_A_TIME = 6;
const GROUPS_OPEN_AT_FIRST = 2;
const NAMES_IN_A_REQUEST = 40;

const groupOf = (name) => (name.includes("/") ? name.slice(0, name.indexOf("/") + 1) : "");
const collator = new Intl.Collator("en", { numeric: true });

/** Losses come first, then names without a group, and `layer2` comes before `layer10`. */
export function inOrder(names) {
  const rank = (name) => (/loss/i.test(name) ? 0 : 2) + (groupOf(name) ? 1 : 0);
  return names.toSorted((a, b) => rank(a) - rank(b) || collator.compare(a, b));
}

/** Returns each group's title, names, and how many of them are shown. Few names make one group without a title. */
function grouped(names) {
  if (names.length <= MOST_WITHOUT_GROUPS) return [{ names, shown: names.length }];
  return [...Map.groupBy(names, groupOf)].map(([prefix, members], n) => {
    const key = `charts.${prefix}`;
    const shown = Number(param(key, n < GROUPS_OPEN_AT_FIRST ? CHARTS_AT_A_TIME : 0)) || 0;
    return { key, title: prefix.slice(0, -1) || "Ungrouped", names: members, shown };
  });
}

/** `fetchLines` takes a query for the route of curves. `searched` is called when the search changes. */
export function metricCharts(whenEmpty, fetchLines, searched = () => {}) {
  const [body, weight, panels] = [h("div"), h("output"), new Map()];
  let [versions, fetched] = [new Map(), null];
  const changed = () => draw().catch((error) => showProblem(error.message));

  const search = input("metrics", "Search metrics", () => {
    removeParams("charts.");
    searched();
    changed();
  });
  const smoothing = input("smoothing", "Smoothing", changed, { type: "range", min: 0, max: 0.99, step: 0.01, value: "0" });
  const axes = [["", "By step"], ["time", "By time since launch"]];
  const xAxis = select("x", "X axis", () => {
    removeParams("zoom.");
    changed();
  }, axes);
  const toolbar = h("div.toolbar", null, search, h("label.slider", null, "Smoothing", smoothing, weight), xAxis);

  function section({ key, title, names, shown }) {
    const showing = (amount) => () => {
      setParam(key, amount);
      changed();
    };
    const opener = { ariaExpanded: String(shown > 0), onclick: showing(shown ? 0 : CHARTS_AT_A_TIME) };
    const hidden = shown ? names.length - shown : 0;
    return [
      title && h("button.group", opener, title, h("small", null, count(names.length, "metric"))),
      shown > 0 && h("div.curves", null, names.slice(0, shown).map((name) => panels.get(name).element)),
      hidden > 0 && h("button.more", { onclick: showing(2 * shown) }, `Show more of ${title} (${hidden} left)`),
    ];
  }

  /** A zoomed chart needs a request of its own. The others share a few. */
  function queries(names) {
    const view = Object.entries({ smoothing: param("smoothing", 0), x: param("x") });
    const whole = names.filter((name) => !zoomOf(name));
    const batches = Map.groupBy(whole, (_, n) => Math.floor(n / NAMES_IN_A_REQUEST)).values();
    return [
      ...[...batches].map((batch) => [...view, ...batch.map((name) => ["name", name])]),
      ...names.filter(zoomOf).map((name) => [...view, ["name", name], ...Object.entries(zoomOf(name))]),
    ];
  }

  async function draw() {
    weight.value = Number(smoothing.value).toFixed(2);
    toolbar.hidden = !versions.size;
    const groups = grouped(inOrder([...versions.keys()].filter(matcher(search.value))));
    const visible = groups.flatMap(({ names, shown }) => names.slice(0, shown));
    for (const [name, panel] of panels) {
      if (visible.includes(name)) continue;
      panel.dispose();
      panels.delete(name);
    }
    for (const name of visible) if (!panels.has(name)) panels.set(name, curvePanel(name, { zoomed: changed }));
    const nothing = versions.size ? "No metric matches." : whenEmpty;
    refill(body, [groups, nothing], () => (groups[0].names.length ? groups.map(section) : empty(nothing)));

    const wanted = JSON.stringify([queries(visible), visible.map((name) => versions.get(name))]);
    if (wanted === fetched) return;
    fetched = wanted;
    const replies = await Promise.all(queries(visible).map(fetchLines)).catch((error) => {
      fetched = null;
      throw error;
    });
    if (wanted !== fetched) return; // the view has changed since
    for (const [name, lines] of Map.groupBy(replies.flat(), (line) => line.name)) {
      const timed = lines.filter((line) => line.times);
      const lacksTimes = param("x") === "time" && timed.length < lines.length;
      const remark = timed.length ? "runs without times are left out" : "by step, since no times were recorded";
      panels.get(name).update(timed.length ? timed : lines, lacksTimes ? remark : "");
    }
  }

  return {
    element: h("div.metrics", null, toolbar, body),
    /** Takes a map from each metric's name to a value that changes when its lines do. */
    update(newVersions) {
      versions = newVersions;
      return draw();
    },
  };
}
