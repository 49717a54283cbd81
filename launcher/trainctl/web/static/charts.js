// ECharts, in the page's colours.

import { dot, h } from "./dom.js";
import { tick } from "./format.js";

await new Promise((onload) => document.head.append(h("script", { src: "/static/vendor/echarts.min.js", onload })));

export const PALETTE = `#5b76f7 #f08c3a #22b08a #e5567a #a06cf0 #27aed6 #c9a41b #8492a6 #a5622f #e377d8
  #7cb518 #d62728 #17767d #f5a3a3 #7d3c98 #9db4ff #6b7a1e #62dcc4 #b0306a #d9bd8c`.split(/\s+/);
const DASHES = ["solid", "dashed", "dotted", [8, 3, 2, 3]];

/** The first twenty lines of a chart each have a colour of their own. Later ones differ in their dashes. */
export const lineStyle = (n) => ({ colour: PALETTE[n % PALETTE.length], dash: DASHES[Math.floor(n / PALETTE.length) % DASHES.length] });
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const axis = (options) => ({
  type: "value",
  scale: true,
  axisLine: { show: false },
  axisTick: { show: false },
  splitLine: { lineStyle: { color: colour("line") } },
  nameTextStyle: { color: colour("soft") },
  ...options,
  axisLabel: { color: colour("soft"), fontSize: 12, hideOverlap: true, formatter: tick, ...options?.axisLabel },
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
      h("div", null, background && dot(background), h("span", null, name), h("b", null, value));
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
  const observer = new ResizeObserver(() => instance.resize({ width: "auto", height: "auto" }));
  observer.observe(element);
  addEventListener("theme", redraw);
  function dispose() {
    observer.disconnect();
    removeEventListener("theme", redraw);
    instance.dispose();
  }
  return { element, instance, dispose, draw: (given) => redraw((options = given)) };
}
