// The pages can be read without this script. It keeps them current, and sends their forms.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 15000;
const byId = (id) => document.getElementById(id);
const stream = document.body.dataset.stream;

// Requests to the server

// The address is built from the origin, because fetch refuses one that has a password in it.
const ask = (path, options) =>
  fetch(new URL(path, location.origin + location.pathname), {
    ...options,
    signal: AbortSignal.timeout(PATIENCE_MS),
  });

async function post(path, body) {
  // No page of another site can add a header, so this one shows that the request is ours.
  const headers = { "Content-Type": "application/json", "X-Requested-With": "ulara" };
  const token = localStorage.getItem("token");
  if (token && "takesLink" in document.body.dataset) headers.Authorization = `Bearer ${token}`;
  const response = await ask(path, { method: "POST", headers, body: JSON.stringify({ stream, ...body }) });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The server answers with status ${response.status}.`);
}

const causeOf = (error) => (error.name === "Error" ? error.message : "The server does not answer.");

function say(place, tone, text) {
  const note = Object.assign(document.createElement("p"), { className: `notice ${tone}` });
  text.split("`").forEach((part, index) => {
    note.append(index % 2 ? Object.assign(document.createElement("code"), { textContent: part }) : part);
  });
  place.replaceChildren(note);
}

// Refreshing. The page is changed in place, which keeps a selection, the focus and typed text.

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function patchText(node, text) {
  const old = node.data;
  const most = Math.min(old.length, text.length);
  let start = 0;
  let end = 0;
  while (start < most && old[start] === text[start]) start++;
  while (end < most - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node instanceof CharacterData) return patchText(node, fresh.data);
  for (const { name } of [...node.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const spare = Map.groupBy(node.childNodes, keyOf);
  const matches = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  [...spare.values()].flat().forEach((child) => child.remove());
  matches.forEach(([old, child], place) => {
    const wanted = old ?? child;
    // Moving an element would cost it its selection, so text that is in its way gives way.
    while (old instanceof Element && node.childNodes[place] instanceof Text) node.childNodes[place].remove();
    if (node.childNodes[place] !== wanted) node.insertBefore(wanted, node.childNodes[place] ?? null);
    if (old) patch(old, child);
  });
}

let latestRefresh = 0;

async function refresh() {
  const number = ++latestRefresh;
  const response = await ask(location.search);
  if (!response.ok) throw new Error(`It answers with status ${response.status}.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // An answer that was overtaken would undo what an action has just shown.
  if (number !== latestRefresh) return;
  const focused = document.activeElement;
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) patch(byId(fresh.id), fresh);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

async function keepCurrent() {
  const started = performance.now();
  let cause = "";
  try {
    await refresh();
  } catch (error) {
    cause = causeOf(error);
    document.title = "No connection · ulara";
  }
  byId("lost-cause").textContent = cause;
  byId("lost").hidden = !cause;
  document.body.classList.toggle("is-lost", Boolean(cause));
  // A page that is costly to make is asked for less often.
  const cost = cause ? 0 : 10 * (performance.now() - started);
  setTimeout(keepCurrent, Math.min(Math.max(PAUSE_MS, cost), PATIENCE_MS));
}

// Forms

async function explain() {
  const output = byId("explained");
  try {
    output.innerHTML = await (await post("explain", { text: byId("lists").value })).text();
  } catch (error) {
    say(output, "bad", causeOf(error));
  }
}

// Each of these turns what a person typed into what the API takes.
const FIELDS = {
  percent: (value) => ({ share: value / 100 }),
  minutes: (value) => ({ to_time: Number(byId("now").dataset.time) - 60 * value }),
  grade: (value, { item }) => ({ judgments: { [item]: Number(value) } }),
};

const MISSES = {
  no_request: "The request is no longer held, so the grade was not changed.",
  no_item: "The request's lists no longer hold this item, so the grade was not changed.",
};

// A form's `data-body` holds its fixed fields as JSON, in which any name survives unchanged.
async function act(form, button) {
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  const fixed = JSON.parse(form.dataset.body ?? "{}");
  const body = { ...fixed };
  delete body.item;
  for (const [name, value] of new FormData(form)) Object.assign(body, FIELDS[name]?.(value, fixed) ?? { [name]: value });
  try {
    const answer = await (await post(button.getAttribute("formaction"), body)).json();
    const warning = answer.warning ?? MISSES[answer.outcome];
    say(byId("outcome"), warning ? "warn" : "good", warning ?? button.dataset.done);
    await refresh();
    // Learners take a moment to act on what was sent to them through Kafka.
    if (answer.outcome === "published") setTimeout(() => refresh().catch(() => {}), PAUSE_MS);
  } catch (error) {
    say(byId("outcome"), "bad", causeOf(error));
  }
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "paste") explain();
  else act(event.target, event.submitter);
});
byId("outcome").addEventListener("click", ({ currentTarget }) => {
  if (getSelection().isCollapsed) currentTarget.replaceChildren();
});

// The address and what lasts from page to page

// The link that `ulara serve` prints holds the token after a #, which is never sent anywhere.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    localStorage.setItem("token", token);
    history.replaceState(null, "", location.search || "?");
  }
  const isLocked = "takesLink" in document.body.dataset && !localStorage.getItem("token");
  document.body.classList.toggle("is-locked", isLocked);
}
takeToken();
addEventListener("hashchange", takeToken);

// With the stream in the address, a page that is left open stays on that stream.
const parameters = new URLSearchParams(location.search);
if (stream && !parameters.has("stream")) {
  parameters.set("stream", stream);
  history.replaceState(null, "", `?${parameters}${location.hash}`);
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "stream") location.href = target.value;
});
// After Back, a browser would show the choice that led away from this page.
addEventListener("pageshow", () => byId("stream")?.form.reset());

const lists = byId("lists");
if (lists) {
  lists.value = sessionStorage.getItem("lists") ?? lists.value;
  lists.addEventListener("input", () => sessionStorage.setItem("lists", lists.value));
}
if ("refreshes" in document.body.dataset) setTimeout(keepCurrent, PAUSE_MS);
