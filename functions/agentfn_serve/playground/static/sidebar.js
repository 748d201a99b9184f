// The lists of targets and threads. It fires "threaddeleted" on the window, with the thread's id.

import { call, path } from "./api.js";
import { announce, byId, confirmed, el, icon, iconButton, say, toast } from "./dom.js";
import { isMessage, titleOf } from "./items.js";
import { Poller } from "./poll.js";
import { outbox } from "./saved.js";

const PAGE_THREADS = 30;
const UNITS = [
  ["y", 365 * 86400],
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
];
const MARKS = { paused: ["waiting", "Waiting"], running: ["in_progress", "Running"] };

const [sidebar, list, note, more] = ["sidebar", "threads", "threads-note", "more-threads"].map(byId);
/** By id. */
const threads = new Map();
/** For a thread that has no title, by id: the message of its latest turn, which may have failed. */
const questions = new Map();
/** Counts the loads of the first page, so that a slow one cannot replace a later one. */
let loads = 0;
let next = null;
let current = null;
const poller = new Poller(() => listThreads());

export const targetLink = (name) => path`#target=${name}`;
export const threadLink = (id) => path`#thread=${id}`;
/** A thread that the server may not have yet. */
export const namedLink = (target, name) => path`#target=${target}&name=${name}`;

export function listTargets(targets) {
  function row({ name, kind, description }) {
    const attributes = { href: targetLink(name), title: description || null };
    return el("li", {}, el("a", attributes, icon(kind), el("span", {}, name), el("small", {}, kind)));
  }
  byId("targets").replaceChildren(...targets.map(row));
}

/** Loads the threads with the latest activity or, given a cursor, the ones after it. Older ones stay shown. */
export async function listThreads(after = "") {
  const mine = after ? null : ++loads;
  try {
    const { data, has_more } = await call(path`/v1/threads?order=activity&limit=${PAGE_THREADS}&after=${after}`);
    if (mine && mine !== loads) return;
    const covered = ({ updated_at }) => !has_more || updated_at > data.at(-1).updated_at + 1;
    if (!after) for (const thread of threads.values()) if (covered(thread)) threads.delete(thread.id);
    if (after || threads.size === 0) next = has_more ? data.at(-1).cursor : null;
    const rest = [...threads].filter(([id]) => !data.some((thread) => thread.id === id));
    const page = data.map((thread) => [thread.id, thread]);
    threads.clear();
    for (const pair of after ? [...rest, ...page] : [...page, ...rest]) threads.set(...pair);
    draw();
    await Promise.all(data.filter(({ id, title, target }) => target && !title && !questions.has(id)).map(findQuestion));
  } catch (error) {
    say(note, error.message);
  }
  // These change with no act of the user's.
  if ([...threads.values()].some((thread) => thread.waiting_approvals || thread.status === "running")) poller.later();
  else poller.hurry();
}

/** Takes the server's newer account of a thread that is listed. */
export function updateRow(thread) {
  if (!threads.has(thread.id)) return;
  threads.set(thread.id, thread);
  draw();
}

export function markCurrent(link) {
  current = link;
  for (const anchor of sidebar.querySelectorAll("a")) anchor.ariaCurrent = anchor.hash === link ? "page" : null;
}

async function findQuestion({ id }) {
  const { data } = await call(path`/v1/conversations/${id}/turns?limit=1`).catch(() => ({ data: [] }));
  const message = data[0]?.input.find(isMessage);
  if (!message) return;
  questions.set(id, titleOf(message));
  draw();
}

function draw() {
  const focused = list.contains(document.activeElement) && document.activeElement.closest("li").firstChild.hash;
  const unlisted = new Map(outbox.all().flatMap((entry) => (threads.has(entry.thread) ? [] : [[entry.thread, entry]])));
  const rows = [...[...unlisted.values()].map(unsentRow), ...[...threads.values()].flatMap(row)];
  // To replace a row for nothing would take it from under the pointer and the keyboard.
  const looks = (all) => JSON.stringify([...all].map((each) => [each.firstChild.hash, each.textContent]));
  if (looks(rows) !== looks(list.children)) {
    list.replaceChildren(...rows);
    focusRow(focused);
  }
  say(note, rows.length ? null : "No threads yet.");
  more.hidden = !next;
  markCurrent(current);
}

const focusRow = (link) => [...list.querySelectorAll("a")].find(({ hash }) => hash === link)?.focus();

function markOf({ problem, unconfirmed }) {
  return problem ? ["failed", "Not sent"] : unconfirmed && ["failed", "Not confirmed"];
}

function unsentRow(entry) {
  const { thread, target, item } = entry;
  const href = thread.startsWith("conv_") ? threadLink(thread) : namedLink(target, thread);
  return el("li", {}, anchor(href, titleOf(item) || target, target, markOf(entry)));
}

/** A thread that has nothing to show has no row. */
function row(thread) {
  const unsent = outbox.all().findLast((entry) => entry.thread === thread.id);
  const known = thread.title || questions.get(thread.id) || (unsent && titleOf(unsent.item));
  if (!known && !thread.turns && thread.status !== "running") return [];
  const title = known || "Untitled";
  const detail = [thread.target, age(thread.updated_at)].filter(Boolean).join(" · ");
  const status = thread.status === "idle" && thread.waiting_approvals ? "paused" : thread.status;
  const mark = (unsent && markOf(unsent)) || MARKS[status];
  const buttons = [
    iconButton("pen", `Rename ${title}`, () => rename(thread, title)),
    iconButton("bin", `Delete ${title}`, () => remove(thread, title)),
  ];
  return el("li", {}, anchor(threadLink(thread.id), title, detail, mark), el("div.row-actions", {}, buttons));
}

function anchor(href, title, detail, mark) {
  const state = mark && el("span.state", { "data-state": mark[0] }, mark[1]);
  return el("a", { href }, el("span", { dir: "auto" }, title), el("small", {}, state, state && " · ", detail));
}

function age(time) {
  const seconds = Date.now() / 1000 - time;
  const [unit, size] = UNITS.find(([, length]) => seconds >= length) ?? [];
  return unit ? `${Math.floor(seconds / size)}${unit} ago` : "just now";
}

function rename(thread, title) {
  const [dialog, input, problem] = ["rename", "new-title", "rename-error"].map(byId);
  const route = path`/v1/conversations/${thread.id}`;
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    try {
      const { title: _, ...others } = (await call(route)).metadata;
      const metadata = input.value.trim() ? { ...others, title: input.value.trim() } : others;
      await call(route, { method: "POST", body: { metadata } });
      updateRow((await call(`${route}/turns?limit=1`)).thread);
    } catch (error) {
      return say(problem, error.message);
    }
    dialog.close();
    focusRow(threadLink(thread.id));
  };
  say(problem, null);
  input.value = title;
  dialog.showModal();
  input.select();
}

async function remove({ id }, title) {
  if (!(await confirmed("Delete this thread?", `“${title}” and all its turns will be gone for good.`))) return;
  try {
    await call(path`/v1/conversations/${id}`, { method: "DELETE" });
  } catch (error) {
    if (error.status !== 404) return toast(`The thread was not deleted. ${error.message}`);
  }
  threads.delete(id);
  for (const entry of outbox.all()) if (entry.thread === id) outbox.remove(entry);
  draw();
  announce("The thread was deleted.");
  dispatchEvent(new CustomEvent("threaddeleted", { detail: id }));
}

more.addEventListener("click", () => listThreads(next));
byId("cancel-rename").addEventListener("click", () => byId("rename").close());
addEventListener("outbox", draw);
// On a phone it is a drawer, which closes once something is chosen.
sidebar.addEventListener("click", ({ target }) => target.closest("a") && sidebar.togglePopover(false));
