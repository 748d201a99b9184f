// The page on which an approver reads and decides the requests of others. It fires "decided" on the window.

import { call, path } from "./api.js";
import { announce, dateOf, el, say } from "./dom.js";
import { schemaForm } from "./form.js";
import { describe, particulars, personOf, showStatus } from "./referral.js";
import { recall, save } from "./saved.js";

/** The inbox that was last opened. */
let opened = null;

export async function inboxPage() {
  const inbox = new Inbox();
  await inbox.read();
  opened = inbox;
  return inbox.elements;
}

/** How many requests wait, or null if the caller has no inbox. An inbox that is on the page is brought up to date. */
export async function checkInbox() {
  const { data, has_more, inboxes } = await (opened?.isShown ? opened.refresh() : call("/v1/approvals"));
  return inboxes.length ? `${data.length || ""}${has_more ? "+" : ""}` : null;
}

/** A card stays where it is once its request has been decided, so that a click never lands on another one. */
class Inbox {
  #summary = el("p.note", { role: "status" });
  #list = el("div.items");
  #problem = el("p.problem", { role: "alert", hidden: true });
  #more = el("button", { onclick: () => this.refresh(1).catch(() => {}) }, "Show more");
  elements = [this.#summary, this.#problem, this.#list, this.#more];
  /** By the request's id. */
  #cards = new Map();
  #pages = 1;

  get isShown() {
    return this.#list.isConnected;
  }

  async refresh(morePages = 0) {
    this.#pages += morePages;
    try {
      return await this.read();
    } catch (error) {
      if (this.#problem.hidden) say(this.#problem, `This list may be out of date. ${error.message}`);
      throw error;
    }
  }

  /** Reads the pages that are shown, and returns them as one. */
  async read() {
    let all = { data: [], has_more: true };
    for (let count = 0; count < this.#pages && all.has_more; count++) {
      const page = await call(path`/v1/approvals?after=${all.data.at(-1)?.cursor ?? ""}`, { exact: true });
      all = { ...page, data: [...all.data, ...page.data] };
    }
    for (const request of all.data.filter(({ id }) => !this.#cards.has(id))) {
      this.#cards.set(request.id, new Card(request));
      this.#list.append(this.#cards.get(request.id).element);
    }
    const listed = new Set(all.data.map(({ id }) => id));
    await Promise.all([...this.#cards].map(([id, card]) => !listed.has(id) && card.refresh()));
    const names = all.inboxes.join(", ") || "any inbox of yours";
    const summary = listed.size ? `Waiting in ${names}, oldest first.` : `Nothing waits in ${names}.`;
    if (summary !== this.#summary.textContent) this.#summary.textContent = summary;
    this.#more.hidden = !all.has_more;
    say(this.#problem, null);
    return all;
  }
}

class Card {
  #state = el("span.state");
  #reason = el("input", { maxlength: 4000, dir: "auto", oninput: () => save(this.#savedAs, this.#reason.value) });
  #problem = el("p.problem", { role: "alert", hidden: true });
  #controls = el("fieldset");
  #route;
  #savedAs;
  #waits = true;

  constructor(request) {
    [this.#route, this.#savedAs] = [path`/v1/approvals/${request.id}`, `reason ${request.id}`];
    this.#reason.value = recall(this.#savedAs) ?? "";
    const own = el("p.note", {}, "This is your own request, so someone else must decide it.");
    this.#controls.append(...(request.can_decide ? this.#choices(request) : [own]));
    const who = personOf(request.requester, request.requester_name);
    const facts = [
      `From ${who}${request.user && request.user !== who ? ` for ${request.user}` : ""}, to ${request.target}`,
      dateOf(request.created_at),
      request.expires_at && `expires ${dateOf(request.expires_at)}`,
    ];
    this.element = el(
      "section.card",
      { role: "group", "aria-label": `Request from ${who}`, tabindex: -1 },
      describe(request, this.#state),
      el("p.note", { title: request.requester }, facts.filter(Boolean).join(" · ")),
      this.#problem,
      this.#controls,
    );
    this.#show(request);
  }

  /** Asks what became of the request. */
  async refresh() {
    if (!this.#waits) return;
    try {
      this.#show(await call(this.#route, { exact: true }));
    } catch (error) {
      if (error.status !== 404) throw error;
      this.#show({ status: "withdrawn" }); // Its thread has been deleted.
    }
  }

  #choices({ id, response_schema: schema }) {
    const choose = (approve) => () =>
      this.#decide(`"approve": ${approve}`).catch((error) => say(this.#problem, error.message));
    const submit = (answer) => this.#decide(`"answer": ${answer}`);
    const reason = el("label.field", {}, el("span", {}, "Reason ", el("small", {}, "optional")), this.#reason);
    const decline = el("button", { type: "button", onclick: choose(false) }, "Decline");
    if (!schema)
      return [reason, el("div.actions", {}, el("button.primary", { onclick: choose(true) }, "Approve"), decline)];
    const form = schemaForm(schema, { name: id, label: "Answer", action: "Submit", submit });
    const actions = form.querySelector(".actions");
    actions.before(reason);
    actions.append(decline);
    return [form];
  }

  /** `fields` is JSON text, so that an answer loses no digit. */
  async #decide(fields) {
    this.element.focus({ preventScroll: true }); // The keyboard would lose its place with the disabled button.
    this.#controls.disabled = true;
    say(this.#problem, null);
    try {
      const json = `{${fields}, "reason": ${JSON.stringify(this.#reason.value)}}`;
      this.#show(await call(this.#route, { method: "POST", json, exact: true }));
      announce(this.#state.textContent);
    } finally {
      this.#controls.disabled = false;
      dispatchEvent(new Event("decided"));
    }
  }

  #show(request) {
    if (!this.#waits) return;
    showStatus(this.#state, request);
    this.#waits = request.status === "waiting";
    if (this.#waits) return;
    this.#controls.hidden = true;
    this.#problem.before(...particulars(request));
    save(this.#savedAs, null);
  }
}
