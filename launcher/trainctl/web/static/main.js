import { showProblem } from "./data.js";

const [, section, id] = location.pathname.split("/");
const pages = { "": "worklist", runs: "run", compare: "compare", models: "models", team: "team" };

const current = ["models", "team"].includes(section) ? `/${section}` : "/";
document.querySelector(`nav a[href="${current}"]`).setAttribute("aria-current", "page");

document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  localStorage.setItem("theme", (dataset.theme = dataset.theme === "dark" ? "light" : "dark"));
  dispatchEvent(new Event("theme"));
});

import(`./pages/${pages[section]}.js`)
  .then((page) => page.show(document.querySelector("main"), id && decodeURIComponent(id)))
  .catch((error) => showProblem(error.message));
