// Inputs whose values are parameters of the address. Each calls `changed` after it has set its parameter.

import { param, params, setParam, toggleParam } from "./address.js";
import { h, refill } from "./dom.js";

export function input(name, label, changed, properties = {}) {
  const element = h("input", { type: "search", ariaLabel: label, placeholder: label, ...properties });
  element.value = param(name, properties.value ?? "");
  element.oninput = () => {
    setParam(name, element.value === properties.value ? "" : element.value);
    changed();
  };
  return element;
}

/** `offer` takes [value, text] pairs. A value from the address is offered too, so that a filter is never invisible. */
export function select(name, label, changed, choices = []) {
  const element = h("select", { ariaLabel: label });
  element.oninput = () => {
    setParam(name, element.value);
    changed();
  };
  element.offer = (offered) => {
    const wanted = param(name);
    const pairs = !wanted || offered.some(([value]) => String(value) === wanted) ? offered : [...offered, [wanted, wanted]];
    refill(element, pairs, () => pairs.map(([value, text]) => h("option", { value }, text)));
    element.selectedIndex = Math.max(0, pairs.findIndex(([value]) => String(value) === wanted));
  };
  element.offer(choices);
  return element;
}

/** Returns a test of whether a text has all the words of a search, in any case. */
export function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

/** Checkboxes for rows, and the link that compares the chosen runs. */
export function rowSelection() {
  const link = h("a.button");
  function update() {
    const chosen = params("chosen");
    link.textContent = chosen.length ? `Compare ${chosen.length}` : "Compare";
    link.ariaDisabled = String(!chosen.length);
    link.href = `/compare?${new URLSearchParams(chosen.map((id) => ["run", id]))}`;
  }
  function cell({ id }) {
    const onchange = () => {
      toggleParam("chosen", id);
      update();
    };
    return h("input", { type: "checkbox", ariaLabel: `Choose ${id}`, checked: params("chosen").includes(id), onchange });
  }
  update();
  return { link, column: { head: "", cell } };
}
