// A request that someone else decides: how it reads, and its card in the requester's thread.

import { call, path } from "./api.js";
import { showValue } from "./data.js";
import { el, icon, say } from "./dom.js";

const STATES = { approved: "Approved", declined: "Declined", expired: "Expired", withdrawn: "Withdrawn" };

/** A person as a request names them. On an open server, that is `local:` and the name that they act as. */
export const personOf = (id, name) => name ?? id?.replace(/^local:/, "");

/** The heading and the data of a request, with `state` at the heading's end. */
export function describe(request, state) {
  const isCall = request.arguments != null;
  const title = isCall ? ["Run ", el("code", {}, request.name), "?"] : [el("code", {}, request.target), " asks"];
  return [el("header", {}, icon("shield"), el("span", {}, title), state), showValue(request.arguments ?? request.data)];
}

export class Referral {
  element = el("section.card", { role: "group", "aria-label": "Request for approval" });
  #problem = el("p.problem", { role: "alert", hidden: true });
  #status = null;
  waits = true;

  constructor(id) {
    this.route = path`/v1/approvals/${id}`;
    this.element.append(this.#problem);
    this.refresh();
  }

  refresh() {
    if (this.waits) this.#ask("GET");
  }

  async #ask(method) {
    try {
      this.#draw(await call(this.route, { method, exact: true }));
      say(this.#problem, null);
    } catch (error) {
      if (error.status === 404) this.waits = false;
      say(this.#problem, error.message);
    }
  }

  #draw(request) {
    const { status, inbox, reason, can_withdraw } = request;
    if (status === this.#status || !this.waits) return;
    [this.#status, this.waits] = [status, status === "waiting"];
    const by = personOf(request.decided_by, request.decided_by_name);
    const words = this.waits ? `Waiting for ${inbox}` : STATES[status] + (by ? ` by ${by}` : "");
    const look = this.waits ? "waiting" : status === "approved" ? "completed" : "closed";
    const withdraw = el("button", { onclick: () => this.#ask("DELETE") }, "Withdraw");
    const more = [reason && el("p.note", {}, `Reason: ${reason}`), can_withdraw && el("div.actions", {}, withdraw)];
    const state = el("span.state", { "data-state": look }, words);
    this.element.replaceChildren(...describe(request, state), ...more.filter(Boolean), this.#problem);
  }
}
