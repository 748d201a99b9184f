// The middle of the page: a thread, with its welcome and its start form, or a notice in its place.

import { showCode } from "./code.js";
import { compose, focusComposer, showDraft } from "./composer.js";
import { byId, el, icon, prose } from "./dom.js";
import { schemaForm } from "./form.js";
import { snippets } from "./snippets.js";

const [scroller, stage] = ["scroller", "stage"].map(byId);
let shown = null;
/** Whether the view keeps to the end of the thread as it grows. */
let following = true;
let [lastTop, lastRange] = [0, 0];

export function showThread(thread) {
  const { target, transcript } = thread;
  const start = target.usable && target.inputSchema && startForm(thread);
  shown = { thread, welcome: welcome(thread), start, busy: thread.busy };
  const gone = `\`${target.name}\` is no longer in this app. You can read this thread and delete it, but not go on with it.`;
  const note = target.gone && el("p.note.gone", {}, prose(gone));
  stage.replaceChildren(el("div.thread", {}, shown.welcome, transcript.element, start, note));
  thread.addEventListener("draft", onDraft);
  setHeading(target);
  refresh();
  following = !transcript.isEmpty;
  scroller.scrollTop = lastTop = following ? scroller.scrollHeight : 0;
  focusComposer();
}

export function showPage(title, elements) {
  clear(el("div.page", { tabindex: -1 }, elements));
  [byId("title").textContent, document.title] = [title, `${title} · agentfn`];
  scroller.scrollTop = 0;
  stage.firstChild.focus({ preventScroll: true }); // Or Tab would pass through every thread in the list first.
}

function onDraft() {
  showDraft();
  focusComposer();
}

export function showLoading() {
  clear(el("p.loading", {}, "Loading…"));
}

export function showNotice(title, text, action) {
  const mark = el("span.mark", {}, icon("alert"));
  clear(el("div.welcome.notice", { role: "alert" }, mark, el("h2", {}, title), el("p", {}, prose(text)), action));
}

/** Brings the page into line with the state of the thread that is shown. */
export function refresh() {
  const { thread, welcome, start } = shown;
  const { transcript, busy } = thread;
  welcome.hidden = !transcript.isEmpty;
  if (start) start.hidden = busy || transcript.pending.some((card) => !card.answered);
  compose(thread.target.usable ? thread : null);
  if (busy && !shown.busy) following = true;
  const changed = busy !== shown.busy;
  shown.busy = busy;
  // The button that started or stopped the turn has gone, and must not take the keyboard's place with it.
  const focused = document.activeElement;
  if (!changed) return;
  if (focused === document.body || !focused.checkVisibility() || focused.matches(":disabled")) focusComposer();
}

function clear(element) {
  shown = null;
  stage.replaceChildren(element);
  setHeading(null);
  compose(null);
}

function setHeading(target) {
  document.title = target ? `${target.name} · agentfn` : "agentfn";
  byId("title").textContent = target?.name ?? "Playground";
  byId("kind").textContent = target?.kind;
  byId("kind").hidden = byId("new-thread").hidden = !target;
  byId("show-code").hidden = !target?.protocols.length;
}

function welcome(thread) {
  const { name, kind, description, usable, stores } = thread.target;
  const way = ({ label }) => el("button", { onclick: () => showCode(thread, label) }, label);
  const ways = snippets(thread).map(way);
  return el(
    "div.welcome",
    {},
    el("span.mark", {}, icon(kind)),
    el("h2", {}, name),
    el("p", {}, description || (usable && `Send a message to start a thread with this ${kind}.`)),
    !usable && el("p.note", {}, "The playground speaks Responses, which is not among this target's protocols."),
    usable &&
      !stores &&
      el("p.note", {}, "This target stores nothing, so the chat lasts only while it is on this page."),
    ways.length > 0 &&
      el("div.ways", { role: "group", "aria-label": "Code" }, el("span", {}, "Call it from your code"), ways),
  );
}

function startForm(thread) {
  const submit = (text) => thread.submit({ type: "message", role: "user", content: [{ type: "input_text", text }] });
  const heading = el("header", {}, icon("workflow"), el("span", {}, "Start a run"));
  const form = schemaForm(thread.target.inputSchema, {
    name: thread.target.name,
    label: "Input",
    action: "Start",
    submit,
  });
  return el("section.card", { role: "group", "aria-label": "Start a run" }, heading, form);
}

byId("show-code").addEventListener("click", () => showCode(shown.thread));

scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  const range = scrollHeight - clientHeight;
  if (range - scrollTop < 24) following = true;
  // The position also moves when the content changes its height, which is not the user's doing.
  else if (scrollTop < lastTop && range === lastRange) following = false;
  [lastTop, lastRange] = [scrollTop, range];
});
// Whoever opens a tool call wants to read it where it is.
stage.addEventListener("click", ({ target }) => target.closest("summary, .earlier") && (following = false));
const watcher = new ResizeObserver(() => {
  if (following && shown?.welcome.hidden) scroller.scrollTop = scroller.scrollHeight;
  [lastTop, lastRange] = [scroller.scrollTop, scroller.scrollHeight - scroller.clientHeight];
});
watcher.observe(stage);
watcher.observe(scroller);
