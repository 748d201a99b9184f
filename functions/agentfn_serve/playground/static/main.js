// Starts the playground, and shows what the address names: `#target=NAME`, `#thread=ID` or `#page=NAME`.

import { identify } from "./account.js";
import { call, caller, path, randomId } from "./api.js";
import { byId, codeBlock, el, toast } from "./dom.js";
import { PAGES, listPages } from "./pages.js";
import { outbox } from "./saved.js";
import { listTargets, listThreads, markCurrent, namedLink, targetLink, threadLink, updateRow } from "./sidebar.js";
import { refresh, showLoading, showNotice, showPage, showThread } from "./stage.js";
import { Thread } from "./thread.js";

const installed = document.documentElement.dataset.protocols.split(" ");

let targets = [];
let current = null;
/** Threads with an open turn, which goes on while another thread is shown. */
const running = new Set();
/** Counts navigations, so that a slow one cannot replace a later one. */
let visit = 0;

async function start() {
  showLoading();
  try {
    const [models] = await Promise.all([call("/v1/models"), identify()]);
    targets = models.data.map(readTarget);
  } catch (error) {
    return showFailure("The playground could not start", error, start);
  }
  listTargets(targets);
  listThreads();
  listPages();
  await navigate();
}

function readTarget({ id, description, agentfn: { kind, protocols, stores, input_schema } }) {
  const served = installed.filter((name) => protocols?.includes(name) ?? true);
  const usable = served.includes("responses");
  return { name: id, description, kind, stores, inputSchema: input_schema, protocols: served, usable };
}

async function navigate() {
  if (!caller.id) return;
  const [wanted, mine] = [new URLSearchParams(location.hash.slice(1)), ++visit];
  const [id, name, page] = [wanted.get("thread"), wanted.get("name"), PAGES.get(wanted.get("page"))];
  if (current) current.shown = false;
  current = null;
  markCurrent(location.hash);
  const open = [...running].find((each) => (id ? each.id === id : each.name === name));
  if (open) return show(open);
  if (!id && !page) return startThread(wanted.get("target"), name ?? undefined);
  showLoading();
  try {
    const loaded = await (page ? page.load() : call(path`/v1/conversations/${id}/turns`));
    if (mine !== visit) return;
    if (page) showPage(page.title, loaded);
    else show(reopen(loaded));
  } catch (error) {
    if (mine !== visit) return;
    if (page) return showFailure("The page could not be opened", error, navigate);
    if (error.code === "target_not_found") {
      const why = "The playground speaks Responses. Add it to the protocols of this thread's target.";
      return showNotice("This thread cannot be shown here", why, homeButton());
    }
    if (error.status !== 404) return showFailure("The thread could not be opened", error, navigate);
    if (showUnsent(id)) return;
    const { text } = new Thread(null, { id }).draft;
    const offers = [text && codeBlock(text, "Your draft"), homeButton()];
    showNotice("There is no such thread", "It may have been deleted, or belong to someone else.", offers);
  }
}

function startThread(targetName, name) {
  const target = targetName ? targetNamed(targetName) : (targets.find(({ usable }) => usable) ?? targets[0]);
  if (target) {
    show(watched(new Thread(target, { name })));
    current.sync();
  } else if (targets.length) {
    showNotice("There is no such target", `Nothing named “${targetName}” is open to you.`, homeButton());
  } else {
    const why = "No agent or workflow is open to you over Responses. Add one in agent_app.py.";
    showNotice("Nothing to talk to yet", why);
  }
}

/** The messages that were meant for a thread that has since been deleted move to a new one. */
function showUnsent(id) {
  const [entries, name] = [outbox.all().filter(({ thread }) => thread === id), `playground-${randomId()}`];
  const problem = "This message was not sent, and its thread has been deleted.";
  for (const entry of entries) outbox.update(entry, { thread: name, sentTo: name, key: randomId(), problem });
  if (entries.length) startThread(entries[0].target, name);
  return entries.length > 0;
}

function reopen(page) {
  const { id, target: name } = page.thread;
  // A thread has no target before its first turn, and can still be read once its target has left the app.
  const gone = { name: name ?? "Thread", kind: "agent", protocols: [], stores: true, usable: false, gone: true };
  const target = name ? targetNamed(name) : targets.find(({ usable, stores }) => usable && stores);
  const thread = new Thread(target ?? gone, { id });
  thread.takePage(page);
  updateRow(page.thread);
  if (thread.busy) running.add(thread);
  return watched(thread);
}

function watched(thread) {
  // What the list shows of the thread. While its own turn runs, the thread does not read the server's account of it.
  const listing = () => JSON.stringify([thread.id, thread.busy, thread.info]);
  let listed = listing();
  thread.addEventListener("change", () => {
    running[thread.busy ? "add" : "delete"](thread);
    if (thread.id && listed !== listing() && (thread.busy ? thread.runningTurn.id : !thread.unsure)) {
      listed = listing();
      listThreads();
      if (!thread.busy && thread.transcript.records.at(-1)?.output.some(({ type }) => type === "mcp_call")) listPages();
    }
    if (thread !== current) return;
    refresh();
    showAddress();
  });
  thread.addEventListener("failed", ({ detail }) => {
    const link = el("a", { href: linkTo(thread) }, "Show");
    if (thread !== current) toast(`A turn with ${thread.target.name} failed. ${detail}`, link);
  });
  return thread;
}

function show(thread) {
  current = thread;
  thread.shown = true;
  thread.transcript.draw();
  thread.watch();
  showThread(thread);
  showAddress();
}

function linkTo({ id, name, target, unsent }) {
  return id ? threadLink(id) : unsent.length ? namedLink(target.name, name) : targetLink(target.name);
}

function showAddress() {
  const link = linkTo(current);
  if (link !== location.hash) history.replaceState(null, "", link);
  markCurrent(link);
}

function showFailure(title, error, retry) {
  if (error.status === 401)
    byId("stage").replaceChildren(); // The sign-in dialog is up.
  else showNotice(title, error.message, el("button", { onclick: retry }, "Try again"));
}

function newThread() {
  history.pushState(null, "", current?.target.usable ? targetLink(current.target.name) : "#");
  navigate();
}

/** Much may have happened while the user was elsewhere. */
function catchUp() {
  if (document.hidden || !caller.id || byId("sign-in").open) return;
  current?.sync();
  listThreads();
  listPages();
}

const targetNamed = (name) => targets.find((target) => target.name.toLowerCase() === name.toLowerCase());
const homeButton = () => el("button", { onclick: newThread }, "Start a new thread");

byId("new-thread").addEventListener("click", newThread);
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", catchUp);
// The link to what is already shown loads it again, with any turns that other clients have added.
byId("sidebar").addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && navigate());
addEventListener("signedin", start);
addEventListener("threaddeleted", ({ detail }) => detail === current?.id && newThread());
start();
