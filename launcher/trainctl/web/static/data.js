// Asking the server, once or again and again.

export const runUrl = (id, rest = "") => `/api/runs/${encodeURIComponent(id)}${rest}`;

export function showProblem(text) {
  Object.assign(document.getElementById("problem"), { textContent: text, hidden: !text });
}

async function request(url, query, signal) {
  const reply = await fetch(`${url}?${new URLSearchParams(query)}`, { signal }).catch(() => {
    signal?.throwIfAborted();
    throw new Error("The server does not answer. Is 'trainctl ui' still running?");
  });
  if (!reply.ok) throw new Error((await reply.json()).error);
  return reply;
}

/** Once `signal` is aborted, it throws an AbortError and returns nothing. */
export async function get(url, query = {}, signal = undefined) {
  const document = await (await request(url, query, signal)).json();
  signal?.throwIfAborted();
  return document;
}

/** Yields each line of a reply as JSON, as soon as it has come. */
export async function* stream(url, query, signal) {
  const reader = (await request(url, query, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop();
    for (const item of lines.map((line) => JSON.parse(line))) {
      signal.throwIfAborted();
      if (item.error) throw new Error(item.error);
      yield item;
    }
  }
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
