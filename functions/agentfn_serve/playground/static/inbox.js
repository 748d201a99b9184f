// The page on which an approver reads and decides the requests of others.

import { call, path } from "./api.js";
import { announce, el, say } from "./dom.js";
import { schemaForm } from "./form.js";
import { describe, personOf } from "./referral.js";

export async function inboxPage() {
  const [list, problem] = [el("div.items"), el("p.problem", { role: "alert", hidden: true })];
  const more = el("button", { onclick: () => load().catch((error) => say(problem, error.message)) }, "Show more");
  let after = "";
  async function load() {
    const from = after;
    const page = await call(path`/v1/approvals?after=${from}`, { exact: true });
    if (from !== after) return page; // Pressed twice.
    list.append(...page.data.map(card));
    [after, more.hidden] = [page.data.at(-1)?.cursor, !page.has_more];
    return page;
  }
  const { data, inboxes } = await load();
  const names = inboxes.join(", ") || "no inbox";
  return [
    el("p.note", {}, data.length ? `Waiting in ${names}, oldest first.` : `Nothing waits in ${names}.`),
    list,
    problem,
    more,
  ];
}

function card(request) {
  const state = el("span.state", { "data-state": "waiting" }, request.inbox);
  const [reason, problem] = [el("input", { maxlength: 4000 }), el("p.problem", { role: "alert", hidden: true })];
  const controls = el("fieldset");

  /** `fields` is JSON text, so that an answer loses no digit. */
  async function decide(fields) {
    controls.disabled = true;
    say(problem, null);
    try {
      const json = `{${fields}, "reason": ${JSON.stringify(reason.value)}}`;
      const { status } = await call(path`/v1/approvals/${request.id}`, { method: "POST", json });
      state.textContent = status === "approved" ? "Approved by you" : "Declined by you";
      state.dataset.state = status === "approved" ? "completed" : "closed";
      controls.hidden = true;
      announce(state.textContent);
      dispatchEvent(new Event("decided"));
    } finally {
      controls.disabled = false;
    }
  }
  const choose = (approve) => () => decide(`"approve": ${approve}`).catch((error) => say(problem, error.message));
  const submit = (answer) => decide(`"answer": ${answer}`);
  const schema = request.response_schema;
  const buttons = [
    !schema && el("button.primary", { onclick: choose(true) }, "Approve"),
    el("button", { onclick: choose(false) }, "Decline"),
  ];
  controls.append(
    el("label.field", {}, el("span", {}, "Reason ", el("small", {}, "optional")), reason),
    ...(schema ? [schemaForm(schema, { name: request.id, label: "Answer", action: "Submit", submit })] : []),
    el("div.actions", {}, buttons),
  );
  const who = personOf(request.requester, request.requester_name);
  const facts = [
    `From ${who}${request.user && request.user !== who ? ` for ${request.user}` : ""}, to ${request.target}`,
    new Date(request.created_at * 1000).toLocaleString(),
    request.expires_at && `expires ${new Date(request.expires_at * 1000).toLocaleString()}`,
  ];
  return el(
    "section.card",
    { role: "group", "aria-label": `Request from ${who}` },
    describe(request, state),
    el("p.note", {}, facts.filter(Boolean).join(" · ")),
    problem,
    request.can_decide ? controls : el("p.note", {}, "This is your own request, so someone else must decide it."),
  );
}
