// The pages can be read without this script. It keeps them current, and sends their forms.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 15000;
const DOUBLE_CLICK_MS = 500;
const MESSAGE_MS = { good: 6000, warn: 30000, bad: 30000 };
const byId = (id) => document.getElementById(id);
const stream = document.body.dataset.stream;

// Requests to the server

const NO_ANSWER = "The server does not answer.";

// The address is built from the origin, because fetch refuses one that has a password in it.
async function ask(path, options) {
  const response = await fetch(new URL(path, location.origin + location.pathname), {
    ...options,
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new Error("The server no longer takes your sign-in. Reload the page, and give its token as the password.");
  }
  // A refusal of ours has a cause. One without comes from a proxy that cannot reach us.
  const { error } = await response.json();
  throw error ? new Error(error[0].toUpperCase() + error.slice(1)) : new TypeError(NO_ANSWER);
}

function post(path, body) {
  // No page of another site can add a header, so this one shows that the request is ours.
  const headers = { "Content-Type": "application/json", "X-Requested-With": "ulara" };
  const token = localStorage.getItem("token");
  if (token && "takesLink" in document.body.dataset) headers.Authorization = `Bearer ${token}`;
  return ask(path, { method: "POST", headers, body: JSON.stringify({ stream, ...body }) });
}

const isRefusal = (error) => error.name === "Error";
const causeOf = (error) => (isRefusal(error) ? error.message : NO_ANSWER);

// Messages

function prose(text) {
  const code = (part) => Object.assign(document.createElement("code"), { textContent: part });
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));
}

function say(place, tone, text) {
  const note = Object.assign(document.createElement("p"), { className: `notice ${tone}` });
  note.append(...prose(text));
  place.replaceChildren(note);
  if (place.id === "outcome") setTimeout(() => note.remove(), MESSAGE_MS[tone]);
  return note;
}

// A message about a lost server is taken back as soon as the server answers again.
function sayFailure(place, error, doubt = "") {
  const note = say(place, "bad", isRefusal(error) ? error.message : `${NO_ANSWER} ${doubt}`);
  if (isRefusal(error)) return;
  note.dataset.untilBack = "";
  refreshAfter(0);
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
  // What is steady may be being read or copied, so it is renewed only on request.
  if (node.isEqualNode(fresh) || node.hasAttribute?.("data-steady")) return;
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

// Returns a function that gives the focus back, or to the button that has taken its element's place.
function rememberFocus() {
  const focused = document.activeElement;
  const part = focused.closest("section[id], [data-live]");
  const buttons = () => [...(part?.querySelectorAll("button") ?? [])];
  const place = buttons().indexOf(focused.form?.querySelector("button") ?? focused);
  return () => {
    const wanted = focused.isConnected ? focused : (buttons()[place] ?? buttons().at(-1));
    if (wanted !== document.activeElement) wanted?.focus({ preventScroll: true });
  };
}

let latestRefresh = 0;

async function refresh() {
  const number = ++latestRefresh;
  const page = new DOMParser().parseFromString(await (await ask(location.search)).text(), "text/html");
  // An answer that was overtaken would undo what an action has just shown.
  if (number !== latestRefresh) return;
  const restoreFocus = rememberFocus();
  const aimedAt = document.querySelector(".act button:hover");
  const top = aimedAt?.getBoundingClientRect().top;
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) patch(byId(fresh.id), fresh);
  restoreFocus();
  if (aimedAt?.getBoundingClientRect().top !== top) holdButtons();
  markButtons();
}

let nextRefresh;

function refreshAfter(milliseconds) {
  clearTimeout(nextRefresh);
  nextRefresh = setTimeout(keepCurrent, milliseconds);
}

async function keepCurrent() {
  const started = performance.now();
  let cause = "";
  try {
    await refresh();
    document.querySelectorAll("[data-until-back]").forEach((note) => note.remove());
  } catch (error) {
    cause = causeOf(error);
    document.title = "No connection · ulara";
  }
  byId("lost-cause").replaceChildren(...prose(cause));
  byId("lost").hidden = !cause;
  document.body.classList.toggle("is-lost", Boolean(cause));
  // A page that is costly to make is asked for less often.
  const cost = cause ? 0 : 10 * (performance.now() - started);
  if (cause || "refreshes" in document.body.dataset) refreshAfter(Math.min(Math.max(PAUSE_MS, cost), PATIENCE_MS));
}

// Buttons rest during an action, and briefly after one or after they have moved. Otherwise a second
// click could land on whatever has come under the pointer. `disabled` would cost them the focus.

let holds = 0;

function markButtons() {
  for (const button of document.querySelectorAll(".act button")) button.ariaDisabled = holds ? "true" : null;
}

async function holdButtons(work) {
  holds++;
  markButtons();
  await work;
  setTimeout(() => {
    holds--;
    markButtons();
  }, DOUBLE_CLICK_MS);
}

// Forms

async function explain() {
  const output = byId("explained");
  try {
    const pasted = { text: byId("lists").value, query: byId("query").value };
    output.innerHTML = await (await post("explain", pasted)).text();
  } catch (error) {
    sayFailure(output, error);
  }
}

// Each of these turns what a person typed into what the API takes.
const FIELDS = {
  percent: (value) => ({ share: value / 100 }),
  holdout: (value) => ({ holdout: value / 100 }),
  minutes: (value) => ({ to_time: Number(byId("now").dataset.time) - 60 * value }),
  grade: (value, { item }) => ({ judgments: { [item]: Number(value) } }),
};

const MISSES = {
  no_request: "The request is no longer held, so the grade was not changed.",
  no_item: "The request's lists no longer hold this item, so the grade was not changed.",
};

// A form's `data-body` holds its fixed fields as JSON, in which any name survives unchanged.
async function act(form, button) {
  const fixed = JSON.parse(form.dataset.body ?? "{}");
  const body = { ...fixed };
  delete body.item;
  for (const [name, value] of new FormData(form)) Object.assign(body, FIELDS[name]?.(value, fixed) ?? { [name]: value });
  try {
    const answer = await (await post(button.getAttribute("formaction"), body)).json();
    const warning = answer.warning ?? MISSES[answer.outcome];
    say(byId("outcome"), warning ? "warn" : "good", warning ?? button.dataset.done);
    // Learners take a moment to act on what was sent to them through Kafka.
    if (answer.outcome === "published") refreshAfter(PAUSE_MS);
  } catch (error) {
    return sayFailure(byId("outcome"), error, "Once it is back, check whether this was done.");
  }
  await refresh().catch(() => refreshAfter(0));
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const { target: form, submitter } = event;
  if (form.id === "paste") explain();
  else if (!holds && (!form.dataset.confirm || confirm(form.dataset.confirm))) holdButtons(act(form, submitter));
});
document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-renews]")) return;
  target.closest("[data-steady]").removeAttribute("data-steady");
  refreshAfter(0);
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
  if (target.id !== "stream") return;
  sessionStorage.setItem("isPicking", "yes");
  location.href = target.value;
});
// Each arrow key in the picker opens another page, on which the next one must work too.
if (sessionStorage.getItem("isPicking")) byId("stream").focus();
sessionStorage.removeItem("isPicking");
// After Back, a browser would show the choice that led away from this page.
addEventListener("pageshow", () => byId("stream")?.form.reset());

const lists = byId("lists");
if (lists) {
  lists.value = sessionStorage.getItem("lists") ?? lists.value;
  lists.addEventListener("input", () => {
    sessionStorage.setItem("lists", lists.value);
    byId("explained").querySelector(":scope > .bad")?.remove();
  });
}
if ("refreshes" in document.body.dataset) refreshAfter(PAUSE_MS);
