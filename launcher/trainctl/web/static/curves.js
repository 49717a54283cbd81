// A grid of line charts, one for each metric. Dragging across one zooms in, and asks the server for more detail.

import { axis, chart, colour, PALETTE, tooltip } from "./charts.js";
import { empty, fill, h } from "./dom.js";
import { count, number } from "./format.js";

const MAX_CHARTS = 60;

/** A line is {label, colour, count, last, points}. A value that is not finite is text, and is marked. */
function series(line, alone, logarithmic) {
  const broken = line.points.filter(([, value]) => typeof value === "string");
  const drawable = (value) => typeof value === "number" && (value > 0 || !logarithmic);
  return {
    type: "line",
    name: line.label,
    color: line.colour,
    data: line.points.map(([step, value]) => [step, drawable(value) ? value : null]),
    showSymbol: line.points.length < 12,
    symbol: "circle",
    lineStyle: { width: line.points.length > 400 ? 1.1 : 1.8 },
    areaStyle: alone && line.points.length <= 400 ? { opacity: 0.07, origin: "start" } : undefined,
    markLine: {
      silent: true,
      symbol: "none",
      label: { show: false },
      lineStyle: { color: colour("bad"), opacity: 0.6 },
      data: broken.slice(0, 50).map(([xAxis]) => ({ xAxis })),
    },
  };
}

function panel(name, { fetchLines, xText = number, fromZero = false }) {
  const { element, instance, draw } = chart();
  const [last, note] = [h("b"), h("small")];
  const log = h("button.toggle", { ariaPressed: "false", title: "Logarithmic scale" }, "log");
  const reset = h("button.toggle", { hidden: true }, "reset zoom");
  let [lines, zoomed] = [[], null];

  function redraw() {
    const [shown, logarithmic] = [zoomed?.lines ?? lines, log.ariaPressed === "true"];
    reset.hidden = !zoomed;
    draw(() => ({
      grid: { left: 4, right: 12, top: 10, bottom: 4 },
      xAxis: axis({
        min: zoomed?.from ?? "dataMin",
        max: zoomed?.to ?? "dataMax",
        minInterval: 1,
        splitLine: { show: false },
        axisLabel: { formatter: xText },
      }),
      yAxis: axis({ type: logarithmic ? "log" : "value", splitNumber: 4, scale: !fromZero }),
      toolbox: { show: false },
      brush: { xAxisIndex: 0, brushStyle: { color: "#5b76f722", borderWidth: 0 }, outOfBrush: {} },
      tooltip: tooltip("axis", (hits) => [
        xText(hits[0].axisValue),
        // After a zoom, an open tooltip is refreshed with points that are gone.
        ...hits.filter((hit) => hit.value).map((hit) => [hit.color, hit.seriesName, number(hit.value[1])]),
      ]),
      series: shown.map((line) => series(line, shown.length === 1, logarithmic)),
    }));
    if (fetchLines) instance.dispatchAction({ type: "takeGlobalCursor", key: "brush", brushOption: { brushType: "lineX" } });
  }

  log.onclick = () => redraw((log.ariaPressed = String(log.ariaPressed !== "true")));
  reset.onclick = () => redraw((zoomed = null));
  instance.on("brushEnd", async ({ areas }) => {
    if (!areas.length) return;
    const [from, to] = [Math.floor(areas[0].coordRange[0]), Math.ceil(areas[0].coordRange[1])];
    instance.dispatchAction({ type: "brush", areas: [] });
    redraw((zoomed = { from, to, lines: await fetchLines({ name, from, to }) }));
  });

  return {
    element: h("figure.card", null, h("figcaption", null, h("span", { title: name }, name), last, note, reset, log), element),
    update(given) {
      if (JSON.stringify(given) === JSON.stringify(lines)) return;
      lines = given;
      last.textContent = lines.length === 1 ? number(lines[0].last) : "";
      note.textContent = lines.length === 1 ? count(lines[0].count, "point") : "";
      redraw();
    },
  };
}

/** `update` takes lines, each with the `name` of the chart that it belongs in. */
export function curveGrid(whenEmpty, options = {}) {
  const element = h("div.curves");
  const panels = new Map();
  let shown = null;
  function update(lines) {
    const groups = Map.groupBy(lines, (line) => line.name);
    const names = [...groups.keys()].slice(0, MAX_CHARTS);
    for (const name of names) if (!panels.has(name)) panels.set(name, panel(name, options));
    if (shown !== (shown = JSON.stringify([...groups.keys()]))) {
      const rest = groups.size > names.length && empty(`${groups.size - names.length} more are in the CSV.`);
      fill(element, names.length ? names.map((name) => panels.get(name).element) : empty(whenEmpty), rest);
    }
    for (const name of names) {
      panels.get(name).update(groups.get(name).map((line, n) => ({ colour: PALETTE[n % PALETTE.length], ...line })));
    }
  }
  return { element, update };
}
