// ECharts, in the page's colours.

import { h } from "./dom.js";
import { number } from "./format.js";

await new Promise((onload) => document.head.append(h("script", { src: "/static/vendor/echarts.min.js", onload })));

export const PALETTE = ["#5b76f7", "#f08c3a", "#22b08a", "#e5567a", "#a06cf0", "#27aed6", "#c9a41b", "#8492a6"];
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const axis = (options) => ({
  type: "value",
  scale: true,
  axisLine: { show: false },
  axisTick: { show: false },
  splitLine: { lineStyle: { color: colour("line") } },
  nameTextStyle: { color: colour("soft") },
  ...options,
  axisLabel: { color: colour("soft"), fontSize: 11, hideOverlap: true, formatter: number, ...options?.axisLabel },
});

/** `rows` gives a heading and then [colour, name, value] lines. They become elements, and never HTML. */
export const tooltip = (trigger, rows) => ({
  trigger,
  confine: true,
  backgroundColor: colour("card"),
  borderColor: colour("line"),
  textStyle: { color: colour("text"), fontSize: 12 },
  formatter(found) {
    const [head, ...lines] = rows(found);
    const line = ([background, name, value]) =>
      h("div", null, background && h("i.dot", { style: { background } }), h("span", null, name), h("b", null, value));
    return h("div.tip", null, h("small", null, head), lines.map(line));
  },
});

/** `draw` takes a function that gives the options, and calls it again when the theme changes. */
export function chart(kind = "") {
  const element = h(`div.chart${kind}`);
  const instance = window.echarts.init(element, null, { width: 1, height: 1 });
  let options = () => ({});
  const redraw = () =>
    instance.setOption(
      { animation: false, color: PALETTE, textStyle: { fontFamily: colour("font") }, ...options() },
      { replaceMerge: ["series", "yAxis"] },
    );
  new ResizeObserver(() => instance.resize({ width: "auto", height: "auto" })).observe(element);
  addEventListener("theme", redraw);
  return { element, instance, draw: (given) => redraw((options = given)) };
}
