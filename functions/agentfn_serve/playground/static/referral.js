// A request that someone else decides: how it reads, and its card in the requester's thread.

import { call, path } from "./api.js";
import { showValue } from "./data.js";
import { el, icon, say } from "./dom.js";
import { isMessage, textOf } from "./items.js";

const OUTCOMES = { approved: "Approved", declined: "Declined", expired: "Expired", withdrawn: "Withdrawn" };
/** For someone who shares the requester's threads. */
const NOT_YOURS = "Only the person who asked, and those who may decide, can see this request.";
/** The server's own sentence, for clients that have no card. */
const NOTICE = /^(?:`.+`|This) needs approval, and the request is waiting for someone to decide\. Its id is (\w+)\.$/;

/** For each paragraph of an item, the id of the request that it says is waiting, or null if it says anything else. */
export function announcedIn(item) {
  const paragraphs = (isMessage(item) ? textOf(item.content) : "").trim().split("\n\n");
  return paragraphs.map((paragraph) => NOTICE.exec(paragraph)?.[1] ?? null);
}

/** A person by their name, or else by the part of their id that differs from their colleagues'. */
export const personOf = (id, name) => name ?? id?.replace(/^local:|^(oidc|entra):[^#]*#/, "");

/** The heading and the data of a request, with `state` at the heading's end. */
export function describe(request, state) {
  const isCall = request.arguments != null;
  const title = isCall ? ["Run ", el("code", {}, request.name), "?"] : [el("code", {}, request.target), " asks"];
  return [el("header", {}, icon("shield"), el("span", {}, title), state), showValue(request.arguments ?? request.data)];
}

/** Writes how a request stands, and who decided it, in `state`. */
export function showStatus(state, { status, inbox, answer, decided_by, decided_by_name }) {
  const by = personOf(decided_by, decided_by_name);
  const outcome = answer == null ? OUTCOMES[status] : "Answered"; // The answer may well be a no.
  state.textContent = status === "waiting" ? `Waiting for ${inbox}` : outcome + (by ? ` by ${by}` : "");
  state.dataset.state = { waiting: "waiting", approved: "completed" }[status] ?? "closed";
  state.title = decided_by ?? "";
}

/** What was given with the decision. */
export function particulars({ answer, reason }) {
  const given = answer == null ? [] : [el("span.author", {}, "Answer"), showValue(answer)];
  return reason ? [...given, el("p.note.plain", { dir: "auto" }, `Reason: ${reason}`)] : given;
}

export class Referral {
  element = el("section.card", { role: "group", "aria-label": "Request for approval" });
  #problem = el("p.problem", { role: "alert", hidden: true });
  #status = null;
  waits = true;

  /** `onEnded` is called once the request is known to have ended, with whether the card had shown it waiting. */
  constructor(id, onEnded) {
    this.onEnded = onEnded;
    this.route = path`/v1/approvals/${id}`;
    this.element.append(this.#problem);
    this.refresh();
  }

  get ended() {
    return Object.hasOwn(OUTCOMES, this.#status);
  }

  refresh() {
    if (this.waits) this.#ask("GET");
  }

  async #ask(method) {
    try {
      this.#draw(await call(this.route, { method, exact: true }));
      say(this.#problem, null);
    } catch (error) {
      if (error.status !== 404) return say(this.#problem, error.message);
      this.waits = false;
      this.element.replaceChildren(el("p.note", {}, this.#status ? error.message : NOT_YOURS));
    }
  }

  #draw(request) {
    const { status, can_withdraw } = request;
    if (status === this.#status || !this.waits) return;
    const wasWaiting = this.#status === "waiting";
    [this.#status, this.waits] = [status, status === "waiting"];
    const withdraw = el("button", { onclick: () => this.#ask("DELETE") }, "Withdraw");
    const more = [...particulars(request), can_withdraw && el("div.actions", {}, withdraw)];
    const state = el("span.state");
    showStatus(state, request);
    this.element.replaceChildren(...describe(request, state), ...more.filter(Boolean), this.#problem);
    if (this.ended) this.onEnded(wasWaiting);
  }
}
