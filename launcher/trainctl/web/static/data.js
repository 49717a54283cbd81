// Asking the server, once or again and again.

export const runUrl = (id, rest = "") => `/api/runs/${encodeURIComponent(id)}${rest}`;

export function showProblem(text) {
  Object.assign(document.getElementById("problem"), { textContent: text, hidden: !text });
}

export async function get(url, query = {}) {
  const reply = await fetch(`${url}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error("The server does not answer. Is 'trainctl ui' still running?");
  });
  const found = await reply.json();
  if (!reply.ok) throw new Error(found.error);
  return found;
}

/** Calls `update` until it returns false, and rests while the tab is hidden. */
export async function keepUpdating(seconds, update) {
  for (let failed = false; ; ) {
    try {
      const more = await update();
      if (failed) showProblem("");
      if (more === false) return;
      failed = false;
    } catch (error) {
      failed = true;
      showProblem(error.message);
    }
    do await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    while (document.hidden);
  }
}
