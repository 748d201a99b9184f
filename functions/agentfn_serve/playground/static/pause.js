// The card for what a paused turn asks: an approval, a workflow's input, or the result of a client's tool.

import { caller } from "./api.js";
import { readExactly, showValue } from "./data.js";
import { el, icon, say } from "./dom.js";
import { schemaForm } from "./form.js";

export const isPause = ({ type }) => type === "mcp_approval_request" || type === "function_call";

/** The pause that an item asks or answers. */
export const pauseId = (item) => item.call_id ?? item.approval_request_id ?? item.id;

export class Pause {
  #state = el("span.state");
  #note = el("p.note", { hidden: true });
  #controls;
  #kind;
  #answer;

  /** `send` starts the turn that takes an answer, and throws if that is refused. */
  constructor(item, send) {
    const isRequest = item.name === "request_input" && item.call_id?.startsWith("ask_");
    const isApproval = item.type === "mcp_approval_request";
    const kind = (this.#kind = (isApproval ? approval : isRequest ? request : clientTool)(item, send));
    const heading = el("header", {}, icon(isApproval ? "shield" : "ask"), el("span", {}, kind.title), this.#state);
    this.id = pauseId(item);
    this.title = heading.textContent;
    this.#controls = el("fieldset", {}, kind.controls);
    const attributes = { role: "group", "aria-label": this.title };
    const value = kind.value != null && showValue(kind.value);
    this.element = el("section.card", attributes, heading, value, this.#note, this.#controls);
  }

  /** The JSON Schema of an answer, if this is a workflow's request. */
  get schema() {
    return this.#kind.schema;
  }

  get answered() {
    return Boolean(this.#answer);
  }

  /** What a message would do to this pause. */
  get effect() {
    return this.#kind.effect(this.#answer);
  }

  /**
   * `answer` is the server's record of the first answer. A pause that has one is still `pending` if the turn that gave
   * it did not finish. With `unsure`, the server may have an answer that the page has not read yet.
   */
  show({ pending, answer, busy, unsure }) {
    this.#answer = answer;
    const waiting = pending && !answer && !busy && !unsure;
    const open = busy ? "Working…" : unsure ? "Checking…" : "Waiting for you";
    this.#state.textContent = answer ? this.#outcome(answer) : pending ? open : "Closed";
    this.#state.dataset.state = waiting ? "waiting" : answer?.approved ? "completed" : "closed";
    this.element.classList.toggle("waiting", waiting);
    say(this.#note, pending && answer && !busy ? this.#kind.unfinished : null);
    this.#kind.show?.(answer);
    this.#controls.hidden = !pending;
    this.#controls.disabled = busy;
  }

  #outcome({ approved, by_message, by }) {
    const outcome = approved ? this.#kind.accepted : "Declined";
    if (by) return `${outcome} by ${by_message ? "a message from " : ""}${by}`;
    // No name is kept for a client's tool or for the thread's own owner, and 0.1.0 kept none.
    if (caller.shared) return by_message ? `${outcome} by a message` : `${outcome} in this thread`;
    return `${outcome} by ${by_message ? "your message" : "you"}`;
  }
}

function approval(item, send) {
  const problem = el("p.problem", { role: "alert", hidden: true });
  function decide(approve) {
    say(problem, null);
    const answer = { type: "mcp_approval_response", approval_request_id: item.id, approve };
    send(answer).catch((error) => say(problem, error.message));
  }
  let decided = null;
  const choices = [
    el("button.primary", { onclick: () => decide(true) }, "Approve"),
    el("button", { onclick: () => decide(false) }, "Decline"),
  ];
  const goOn = el("button.primary", { onclick: () => decide(decided.approved) }, "Continue");
  return {
    title: ["Run ", el("code", {}, item.name), "?"],
    value: readExactly(item.arguments),
    controls: [problem, el("div.actions", {}, choices, goOn)],
    accepted: "Approved",
    unfinished: "The decision stands, but its turn did not finish. To continue does not run the tool twice.",
    effect: (answer) => (answer ? "The decision above stands." : `A message declines \`${item.name}\`.`),
    show(answer) {
      decided = answer;
      goOn.hidden = !answer;
      for (const button of choices) button.hidden = Boolean(answer);
    },
  };
}

function request(item, send) {
  const submit = (output) => send({ type: "function_call_output", call_id: item.call_id, output });
  const schema = JSON.parse(item.arguments).response_schema ?? {};
  const startsAfresh = "A message drops the request above, and starts a new run. To answer it, use its form.";
  return {
    title: [el("code", {}, item.author ?? "The workflow"), " needs an answer"],
    value: readExactly(item.arguments).data,
    controls: schemaForm(schema, { name: item.call_id, label: "Answer", action: "Submit", submit }),
    schema,
    accepted: "Answered",
    unfinished:
      "The run did not finish, and its first answer is final. Submit the same answer to try again, or send a " +
      "message to start a new run.",
    effect: (answer) => (takesText(schema) && !answer ? "A message is taken as the answer." : startsAfresh),
  };
}

/** Whether the workflow asks for text or for messages. */
function takesText(schema) {
  return (schema.anyOf ?? [schema]).some(({ type }) => type === "string");
}

function clientTool(item, send) {
  const submit = (json) => send({ type: "function_call_output", call_id: item.call_id, output: JSON.parse(json) });
  return {
    title: ["The client's tool ", el("code", {}, item.name), " was called"],
    value: readExactly(item.arguments),
    controls: schemaForm({ type: "string" }, { name: item.call_id, label: "Result", action: "Submit", submit }),
    accepted: "Answered",
    effect: () => `A message leaves \`${item.name}\` with no result.`,
  };
}
