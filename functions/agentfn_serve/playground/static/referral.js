// A request that someone else decides: how it reads, and its card in the requester's thread.

import { call, path } from "./api.js";
import { showValue } from "./data.js";
import { el, icon, say } from "./dom.js";

const OUTCOMES = { approved: "Approved", declined: "Declined", expired: "Expired", withdrawn: "Withdrawn" };

/** A person by their name, or else by the part of their id that differs from their colleagues'. */
export const personOf = (id, name) => name ?? id?.replace(/^local:|^(oidc|entra):[^#]*#/, "");

/** The heading and the data of a request, with `state` at the heading's end. */
export function describe(request, state) {
  const isCall = request.arguments != null;
  const title = isCall ? ["Run ", el("code", {}, request.name), "?"] : [el("code", {}, request.target), " asks"];
  return [el("header", {}, icon("shield"), el("span", {}, title), state), showValue(request.arguments ?? request.data)];
}

/** Writes how a request stands, and who decided it, in `state`. */
export function showStatus(state, { status, inbox, decided_by, decided_by_name }) {
  const by = personOf(decided_by, decided_by_name);
  state.textContent = status === "waiting" ? `Waiting for ${inbox}` : OUTCOMES[status] + (by ? ` by ${by}` : "");
  state.dataset.state = { waiting: "waiting", approved: "completed" }[status] ?? "closed";
  state.title = decided_by ?? "";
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
    const { status, reason, can_withdraw } = request;
    if (status === this.#status || !this.waits) return;
    [this.#status, this.waits] = [status, status === "waiting"];
    const withdraw = el("button", { onclick: () => this.#ask("DELETE") }, "Withdraw");
    const more = [reason && el("p.note", {}, `Reason: ${reason}`), can_withdraw && el("div.actions", {}, withdraw)];
    const state = el("span.state");
    showStatus(state, request);
    this.element.replaceChildren(...describe(request, state), ...more.filter(Boolean), this.#problem);
  }
}
