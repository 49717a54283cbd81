import { showProblem } from "./data.js";

const [, section, id] = location.pathname.split("/");
const pages = { "": "run_list", runs: "run", compare: "compare", models: "models", team: "team" };

const current = ["models", "team"].includes(section) ? `/${section}` : "/";
document.querySelector(`nav a[href="${current}"]`).setAttribute("aria-current", "page");

document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  localStorage.setItem("theme", (dataset.theme = dataset.theme === "dark" ? "light" : "dark"));
  dispatchEvent(new Event("theme"));
});

async function show() {
  if (!Object.hasOwn(pages, section)) throw new Error("There is no page at this address.");
  if (section === "runs" && !id) return location.replace("/");
  const page = await import(`./pages/${pages[section]}.js`);
  await page.show(document.querySelector("main"), id && decodeURIComponent(id));
}

show().catch((error) => showProblem(error.message));
