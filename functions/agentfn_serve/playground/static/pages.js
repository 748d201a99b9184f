// The pages beside the threads, and the links to those that have something for this caller.

import { call, caller, path } from "./api.js";
import { byId, confirmed, dateOf, el, fold, icon, iconButton, say, toast } from "./dom.js";
import { checkInbox, inboxPage } from "./inbox.js";
import { Poller } from "./poll.js";
import { threadLink } from "./sidebar.js";
import { usagePage } from "./usage.js";

/** `load` gives a page's elements. `badge` gives the text beside its link, or null for no link. */
export const PAGES = new Map([
  ["inbox", { title: "Inbox", icon: "shield", load: openInbox, badge: checkInbox }],
  ["usage", { title: "Usage", icon: "chart", load: usagePage, badge: async () => (caller.usage ? "" : null) }],
  ["memory", { title: "Memory", icon: "file", load: memoryPage, badge: () => countOf("/v1/me/files") }],
  ["schedules", { title: "Schedules", icon: "clock", load: schedulesPage, badge: () => countOf("/v1/schedules") }],
]);

/** Others fill and empty an inbox at any moment. */
const poller = new Poller(() => listPages(["inbox"]));

/** Each page's link, by its name. It is hidden until the page has something to show. */
const links = new Map();

/** Brings the links to these pages up to date. One that cannot be checked stays as it was. */
export async function listPages(names = [...PAGES.keys()]) {
  async function check(name) {
    const badge = await PAGES.get(name).badge();
    links.get(name).hidden = badge === null;
    links.get(name).querySelector("small").textContent = badge;
  }
  await Promise.allSettled(names.map(check));
  if (!links.get("inbox").hidden) poller.later();
}

async function openInbox() {
  const elements = await inboxPage();
  poller.hurry();
  poller.later();
  return elements;
}

async function countOf(route) {
  const { data } = await call(route);
  return data.length ? String(data.length) : null;
}

async function memoryPage() {
  function row(file) {
    const route = `/v1/me/files/${file.path.split("/").map(encodeURIComponent).join("/")}`;
    const content = el("div.value");
    const details = fold("file", [el("b", {}, file.path), el("span.gist", {}, file.description)], content);
    const read = async () => (content.textContent = (await call(route)).content);
    details.addEventListener("toggle", () => details.open && read().catch((error) => say(content, error.message)));
    return removable(details, "file", file.path, route);
  }
  const { data } = await call("/v1/me/files");
  return [
    el("p.note", {}, data.length ? "What the agents have noted about you." : "Nothing is noted."),
    ...data.map(row),
  ];
}

async function schedulesPage() {
  function row({ id, model, input, cron, timezone, next_run_at, conversation, last_error }) {
    const next = next_run_at && `next on ${dateOf(next_run_at)}`;
    const when = [model, cron ? `${cron} (${timezone ?? "UTC"})` : "once", next].filter(Boolean).join(" · ");
    const card = el(
      "section.card",
      {},
      el("p.plain", { dir: "auto" }, input),
      el("p.note", {}, when, conversation && [" · ", el("a", { href: threadLink(conversation) }, "its thread")]),
      last_error && el("p.problem", {}, last_error),
    );
    return removable(card, "schedule", input.slice(0, 60), path`/v1/schedules/${id}`);
  }
  const { data } = await call("/v1/schedules");
  return [
    el("p.note", {}, data.length ? "Messages that will be sent for you." : "Nothing is scheduled."),
    ...data.map(row),
  ];
}

function removable(element, kind, name, route) {
  async function remove() {
    if (!(await confirmed(`Delete this ${kind}?`, `“${name}” will be gone for good.`))) return;
    try {
      await call(route, { method: "DELETE" });
    } catch (error) {
      if (error.status !== 404) return toast(`The ${kind} was not deleted. ${error.message}`);
    }
    const page = row.parentElement;
    row.remove();
    if (!page.querySelector(".removable")) page.replaceChildren(el("p.note", {}, `No ${kind} is left.`));
    page.focus({ preventScroll: true });
    listPages();
  }
  const row = el("div.removable", {}, element, iconButton("bin", `Delete ${name}`, remove));
  return row;
}

for (const [name, page] of PAGES) {
  const link = el("a", { href: `#page=${name}` }, icon(page.icon), el("span", {}, page.title), el("small"));
  links.set(name, byId("pages").appendChild(el("li", { hidden: true }, link)));
}
addEventListener("decided", () => listPages(["inbox"]));
