// Values and commands that a click copies.

import { h } from "./dom.js";
import { number } from "./format.js";

let hiding = null;

async function copy(text) {
  const note = document.getElementById("copied");
  const outcome = await navigator.clipboard.writeText(text).then(() => "Copied", () => "The browser would not copy");
  Object.assign(note, { textContent: `${outcome} ${text}`, hidden: false });
  clearTimeout(hiding);
  hiding = setTimeout(() => (note.hidden = true), 4000);
}

/** Shows a rounded value. Its tooltip has every digit, and a click copies that. */
export function exact(value, format = number) {
  if (value === null || value === undefined) return "";
  return h("button.exact", { title: `Copy ${value}`, onclick: () => copy(String(value)) }, format(value));
}

export const command = (text) => h("button.exact", { title: "Copy this command", onclick: () => copy(text) }, h("code", null, text));
