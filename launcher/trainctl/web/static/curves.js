// One metric's line chart. Dragging across it zooms in.

import { param, params, setParam, toggleParam } from "./address.js";
import { axis, chart, colour, tooltip } from "./charts.js";
import { exact } from "./copy.js";
import { dot, fill, h, refill } from "./dom.js";
import { count, distinct, duration, number } from "./format.js";

const FEW_POINTS = 12;
const MANY_POINTS = 400;

/** Returns the range of the x axis that the address has for this chart, if any. */
export function zoomOf(name) {
  const [from, to] = param(`zoom.${name}`).split(",").map(Number);
  return from < to ? { from, to } : null;
}

/** Marks where the values are not finite, with a line for a single point and a band for several. Pauses are grey bands. */
function marks({ not_finite: ranges, pauses = [] }, color) {
  const band = (itemStyle) => ([from, to]) => [{ xAxis: from, itemStyle }, { xAxis: to }];
  return {
    markLine: {
      silent: true,
      symbol: "none",
      label: { show: false },
      lineStyle: { color, opacity: 0.6 },
      data: ranges.filter(([from, to]) => from === to).map(([xAxis]) => ({ xAxis })),
    },
    markArea: {
      silent: true,
      data: [
        ...ranges.filter(([from, to]) => from < to).map(band({ color, opacity: 0.18, borderColor: color, borderWidth: 1 })),
        ...pauses.map(band({ color: colour("soft"), opacity: 0.2 })),
      ],
    },
  };
}

/** A line is a curve from the server, with a `label` and a `colour`. A value that is not finite is text. */
function series(line, logarithmic, isAlone) {
  const isDrawable = (value) => typeof value === "number" && (value > 0 || !logarithmic);
  function of(values) {
    const data = values.map((value, n) => [line.times?.[n] ?? line.points[n][0], isDrawable(value) ? value : null]);
    const needsDot = (n) => data.length < FEW_POINTS || !(isDrawable(values[n - 1]) || isDrawable(values[n + 1]));
    return {
      type: "line",
      name: line.label,
      color: line.colour,
      data,
      symbol: "circle",
      showSymbol: values.some((value, n) => isDrawable(value) && needsDot(n)),
      symbolSize: (_, { dataIndex }) => (needsDot(dataIndex) ? 5 : 0),
      lineStyle: { width: data.length > MANY_POINTS && !line.smoothed ? 1.1 : 1.8, type: line.dash ?? "solid" },
    };
  }
  const logged = { ...of(line.points.map(([, value]) => value)), ...marks(line, isAlone ? colour("bad") : line.colour) };
  if (!line.smoothed) return [logged];
  const faint = { ...logged, lineStyle: { width: 1, opacity: 0.35 }, itemStyle: { opacity: 0.35 } };
  return [faint, { ...of(line.smoothed), name: `${line.label}, smoothed` }];
}

function tooltipRows(hits, xText) {
  const present = hits.filter((hit) => hit.value); // after a zoom, an open tooltip is refreshed with points that are gone
  const format = distinct(present.map((hit) => hit.value[1]), 6);
  return [xText(hits[0].axisValue), ...present.map((hit) => [hit.color, hit.seriesName, format(hit.value[1])])];
}

/** With `zoomed`, the chart can be zoomed, and calls it to ask for new lines. A machine's steps are seconds. */
export function curvePanel(name, { zoomed = null, ofMachine = false } = {}) {
  const { element, instance, draw, dispose } = chart();
  const [last, note, legend] = [h("b"), h("small"), h("p.legend")];
  const log = h("button.toggle", { title: "Logarithmic scale" }, "log y");
  const reset = h("button.toggle", { hidden: true }, "reset zoom");
  let lines = [];
  const isTimed = () => ofMachine || lines.some((line) => line.times);

  function redraw() {
    const [zoom, logarithmic] = [zoomOf(name), params("log").includes(name)];
    const xText = (x) => (isTimed() ? duration(x, true) : number(x));
    reset.hidden = !zoom;
    log.ariaPressed = String(logarithmic);
    draw(() => ({
      grid: { left: 4, right: 12, top: 10, bottom: 4 },
      xAxis: axis({
        min: zoom?.from ?? "dataMin",
        max: zoom?.to ?? "dataMax",
        minInterval: isTimed() && !ofMachine ? 0.1 : 1,
        splitLine: { show: false },
        axisLabel: { formatter: xText },
      }),
      yAxis: axis({ type: logarithmic ? "log" : "value", splitNumber: 4, scale: !ofMachine }),
      toolbox: { show: false },
      brush: { xAxisIndex: 0, brushStyle: { color: "#5b76f722", borderWidth: 0 }, outOfBrush: {} },
      tooltip: tooltip("axis", (hits) => tooltipRows(hits, isTimed() ? xText : (step) => `step ${number(step)}`)),
      series: lines.flatMap((line) => series(line, logarithmic, lines.length === 1)),
    }));
    if (zoomed) instance.dispatchAction({ type: "takeGlobalCursor", key: "brush", brushOption: { brushType: "lineX" } });
  }

  function zoomTo(range) {
    setParam(`zoom.${name}`, range);
    redraw();
    zoomed();
  }

  log.onclick = () => {
    toggleParam("log", name);
    redraw();
  };
  reset.onclick = () => zoomTo("");
  instance.on("brushEnd", ({ areas }) => {
    if (!areas.length) return;
    const [[from, to], perUnit] = [areas[0].coordRange, isTimed() ? 10 : 1];
    instance.dispatchAction({ type: "brush", areas: [] });
    zoomTo(`${Math.floor(from * perUnit) / perUnit},${Math.ceil(to * perUnit) / perUnit}`);
  });

  const caption = h("figcaption", null, h("span", { title: name }, name), last, note, reset, log);
  return {
    element: h("figure.card", null, caption, element, ofMachine && legend),
    dispose,
    update(newLines, remark = "") {
      if (JSON.stringify(newLines) === JSON.stringify(lines)) return;
      lines = newLines;
      const only = lines.length === 1 ? lines[0] : null;
      const hasGaps = lines.some((line) => line.not_finite.length);
      fill(last, only && exact(only.last));
      const notes = [only && count(only.count, "point"), hasGaps && `${only ? "red" : "a band"} is NaN or infinite`];
      note.textContent = [...notes, only?.pauses?.length && "grey is a pause", remark].filter(Boolean).join(" · ");
      note.title = note.textContent;
      refill(legend, lines.map((line) => line.label), () => lines.map((line) => h("span", null, dot(line.colour), line.label)));
      redraw();
    },
  };
}
