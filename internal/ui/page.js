"use strict";

// Only the router's own escaped HTML is given to innerHTML. Model names, answers and errors are set as text.
// URLs are relative, so that the page works under a proxy's prefix.
const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function checked(response) {
  if (response.ok) return response;
  const text = await response.text();
  const isJSON = response.headers.get("Content-Type")?.includes("json");
  throw new Error((isJSON && JSON.parse(text).error?.message) || text || response.statusText);
}

let drawn = "";
async function refresh() {
  try {
    const response = await checked(await fetch("?live", { signal: AbortSignal.timeout(10000) }));
    const html = await response.text();
    // Drawing again would take away what the reader is about to copy.
    const selecting = !getSelection().isCollapsed && byId("live").contains(getSelection().anchorNode);
    if (html !== drawn && !selecting) byId("live").innerHTML = drawn = html;
    Object.assign(byId("connection"), { textContent: "Live", className: "" });
  } catch {
    Object.assign(byId("connection"), { textContent: "The router does not answer: this is its last state", className: "bad" });
  }
}

async function showPath(id) {
  const ask = () => fetch("?request=" + encodeURIComponent(id));
  let response = await ask();
  // The record is made just after the answer's last byte.
  for (let tries = 0; response.status === 404 && tries < 10; tries++) {
    await pause(100);
    response = await ask();
  }
  byId("path").innerHTML = await (await checked(response)).text();
}

async function modelName() {
  const models = await (await checked(await fetch("v1/models"))).json();
  return (byId("model").textContent = models.data[0].id);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The answer was cut off.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((l) => l.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") {
        // Leaving before the end would look like a client that gave up.
        while (!(await reader.read()).done);
        return;
      }
      yield JSON.parse(data);
    }
  }
}

async function chat() {
  const response = await fetch("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({
      model: await modelName(),
      messages: [{ role: "user", content: byId("prompt").value }],
      max_tokens: byId("limit").valueAsNumber,
      stream: true,
      stream_options: { include_usage: true },
    }),
  });
  await reporting(async () => {
    for await (const chunk of chunks(await checked(response))) {
      if (chunk.error) throw new Error(chunk.error.message);
      byId("answer").append(chunk.choices[0]?.delta.content ?? "");
    }
  });
  await Promise.all([showPath(response.headers.get("X-Request-Id")), refresh()]);
}

// reporting shows the first thing that goes wrong.
async function reporting(action) {
  try {
    await action();
  } catch (error) {
    byId("failure").textContent ||= error.message;
  }
}

byId("chat").addEventListener("submit", async (event) => {
  event.preventDefault();
  for (const id of ["answer", "failure", "path"]) byId(id).replaceChildren();
  byId("send").disabled = true;
  await reporting(chat);
  byId("send").disabled = false;
});

byId("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("send").click();
});

byId("live").addEventListener("click", (event) => {
  const row = event.target.closest("[data-request]");
  if (!row) return;
  byId("failure").replaceChildren();
  reporting(() => showPath(row.dataset.request));
});

(async () => {
  modelName().catch(() => {}); // a router that is not ready yet is asked again by the first chat
  for (;;) {
    await pause(2000);
    if (!document.hidden) await refresh();
  }
})();
