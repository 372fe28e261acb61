// Pages are whole without this. It keeps them current, and posts the pasted lists.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 15000;
const byId = (id) => document.getElementById(id);
const rendered = new Map();

// Built from the origin, because fetch refuses an address that has a password in it.
const ask = (path, options) =>
  fetch(new URL(path, location.origin + location.pathname), {
    ...options,
    signal: AbortSignal.timeout(PATIENCE_MS),
  });

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
  // The verdict is never held back, since a forgotten selection would hide a fault.
  return part.dataset.live !== "always" && (isSelected || part.querySelector("select:focus"));
}

function replace(part, fresh) {
  const focusable = () => [...part.querySelectorAll("a, select, summary")];
  const focused = focusable().indexOf(document.activeElement);
  const scrolled = [...part.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(".scroll").forEach((box, at) => box.scrollTo(...(scrolled[at] ?? [0, 0])));
  focusable()[focused]?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await ask(location.search);
  if (!response.ok) throw new Error(`It answers with status ${response.status}.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = byId(fresh.id);
    if (rendered.get(fresh.id) !== fresh.innerHTML && !isInUse(part)) {
      rendered.set(fresh.id, fresh.innerHTML);
      replace(part, fresh);
    }
  }
}

async function keepCurrent() {
  const started = performance.now();
  let cause = "";
  try {
    await refresh();
  } catch (error) {
    cause = error.name === "Error" ? error.message : "It does not answer.";
    document.title = "No connection · ulara";
  }
  byId("lost-cause").textContent = cause;
  byId("lost").hidden = !cause;
  document.body.classList.toggle("is-lost", Boolean(cause));
  // A page that is costly to make is asked for less often.
  const cost = cause ? 0 : 10 * (performance.now() - started);
  setTimeout(keepCurrent, Math.min(Math.max(PAUSE_MS, cost), PATIENCE_MS));
}

async function explain(event) {
  event.preventDefault();
  const output = byId("explained");
  try {
    const response = await ask("explain", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ stream: byId("stream").dataset.stream, text: byId("lists").value }),
    });
    if (!response.ok) throw new Error((await response.json()).error);
    output.innerHTML = await response.text();
  } catch (error) {
    const note = Object.assign(document.createElement("p"), { className: "notice bad" });
    note.textContent = error.name === "Error" ? error.message : "The server does not answer.";
    output.replaceChildren(note);
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "stream") location.search = target.value;
});
byId("paste")?.addEventListener("submit", explain);
if ("refreshes" in document.body.dataset) setTimeout(keepCurrent, PAUSE_MS);
