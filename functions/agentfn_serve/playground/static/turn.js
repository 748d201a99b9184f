// One turn on the page: its input and output, its workflow steps, what it waits for, and how it ended.

import { el, icon, prose } from "./dom.js";
import { viewOf } from "./items.js";
import { isPause } from "./pause.js";

const RUNNING = '[data-state="in_progress"]';
const CUT_SHORT = {
  max_output_tokens: "The answer was cut short at the limit of tokens.",
  content_filter: "The answer was cut short by the model's content filter.",
};
/** After so many seconds with no event, the turn says what it waits for, and after the second, what that may mean. */
const [QUIET_SECONDS, SLOW_SECONDS] = [2, 6];

export class Turn {
  #input = el("div.items");
  #output = el("div.items");
  /** Where the cards go of what the turn asks. */
  cards = el("div.items");
  #ending = el("div.items");
  #steps = el("ol.steps", { "aria-label": "Workflow steps" });
  #figures = el("span.figures");
  #waiting = el("span.waiting-for");
  #views = new Map();
  #runningTools = new Map();
  #lastEvent = null;
  #heardAt = 0;
  #clock = null;
  #endingShown = null;
  element = el(
    "article.turn",
    {},
    el("div.items", {}, this.#input, this.#output, this.cards, this.#ending),
    el("footer", {}, this.#steps, this.#figures, this.#waiting),
  );
  /** The response's id, once the server has given it. */
  id = null;
  /** The error as it was first told. On a laptop it names the cause, which is stored only along with the input. */
  liveError = null;
  /** Why the page did not hear how the turn ended. */
  lostBecause = null;
  /** Whether it runs for another client, and none of its events can be had until it ends. */
  unseen = false;

  constructor(target) {
    this.target = target;
  }

  set running(running) {
    this.element.setAttribute("aria-busy", running);
    this.#waiting.textContent = "";
    this.#heardAt = Date.now();
    clearInterval(this.#clock);
    if (running) this.#clock = setInterval(() => this.#showWait(), 1000);
    if (running) this.#end(null, () => []);
  }

  /** Says that the server has been asked to stop the turn. */
  stopping() {
    this.#end("stopping", () => [el("p.note", {}, "Stopping…")]);
  }

  /** Only the first call that has any items counts. */
  showInput(items) {
    if (this.#input.hasChildNodes()) return;
    for (const item of items) {
      const view = viewOf(item, this.target.name);
      view?.update?.(item);
      if (view) this.#input.append(view.element);
    }
  }

  hide(item) {
    this.#views.get(item.id)?.element.toggleAttribute("hidden", true);
  }

  /** Shows one event of the turn's stream. */
  take(event) {
    [this.#lastEvent, this.#heardAt, this.#waiting.textContent] = [event.type, Date.now(), ""];
    if (event.type === "agentfn.step") this.#step(event.name, event.done);
    else if (event.type === "agentfn.restarted") for (const id of event.item_ids) this.#drop(id);
    else if (/(_text|refusal)\.delta$/.test(event.type)) this.#views.get(event.item_id)?.append(event.delta);
    else if (event.item) this.#show(event.item);
  }

  /** Shows the output and the figures of a turn that has ended. */
  settle({ output, usage, agentfn }) {
    for (const item of output) this.#show(item);
    if (agentfn.steps.length && !this.#steps.hasChildNodes()) {
      this.#steps.append(...agentfn.steps.map((name) => el("li.state", { "data-state": "completed" }, name)));
    }
    const [tokensIn, out] = [usage.input_tokens, usage.output_tokens].map((count) => count.toLocaleString("en"));
    const time = agentfn.elapsed_ms < 1000 ? `${agentfn.elapsed_ms} ms` : `${(agentfn.elapsed_ms / 1000).toFixed(1)} s`;
    this.#figures.textContent = usage.total_tokens ? `${tokensIn} tokens in · ${out} out · ${time}` : time;
  }

  completed({ status, incomplete_details }) {
    for (const step of this.#steps.children) step.dataset.state = "completed";
    const note = status === "cancelled" ? "Stopped." : CUT_SHORT[incomplete_details?.reason];
    this.#end(note, () => [note && el("p.note", {}, note)]);
  }

  /** `actions` maps each button's label to what it does. */
  stopped(note, actions) {
    this.#breakOff();
    this.#end([note, Object.keys(actions)], () => [el("div.stopped", {}, el("p.note", {}, note), buttons(actions))]);
  }

  failed(message, cause, actions) {
    this.#breakOff();
    const trace = el("pre.value", {}, cause);
    this.#end([message, cause, Object.keys(actions)], () => [
      el("div.problem", { role: "alert" }, icon("alert"), prose(message), buttons(actions)),
      cause && el("details.fold", {}, el("summary", {}, el("b.gist", {}, "Cause")), el("div", {}, trace)),
    ]);
  }

  /** Draws the ending only if it differs, so that an alert is read out once and a button keeps the focus. */
  #end(what, draw) {
    if (this.#endingShown === JSON.stringify(what)) return;
    this.#endingShown = JSON.stringify(what);
    this.#ending.replaceChildren(...draw().filter(Boolean));
  }

  #show(item) {
    if (isPause(item)) return;
    if (item.type === "mcp_call" && item.status === "in_progress") this.#runningTools.set(item.id, item.name);
    else this.#runningTools.delete(item.id);
    let view = this.#views.get(item.id);
    if (!view && (view = viewOf(item, this.target.name))) {
      this.#views.set(item.id, view);
      this.#output.append(view.element);
    }
    view?.update?.(item);
  }

  #drop(id) {
    this.#views.get(id)?.element.remove();
    this.#views.delete(id);
  }

  #step(name, done) {
    if (!done) this.#steps.append(el("li.state", { "data-state": "in_progress" }, name));
    const running = done && [...this.#steps.querySelectorAll(RUNNING)].find((step) => step.textContent === name);
    if (running) running.dataset.state = "completed";
  }

  #showWait() {
    const seconds = Math.floor((Date.now() - this.#heardAt) / 1000);
    if (seconds < QUIET_SECONDS) return;
    const [what, why] = this.#waitsFor();
    this.#waiting.textContent = `Waiting for ${what} · ${seconds} s${why && seconds >= SLOW_SECONDS ? `. ${why}` : ""}`;
  }

  #waitsFor() {
    const [tool] = this.#runningTools.values();
    const step = this.#steps.querySelector(RUNNING)?.textContent;
    if (!this.#lastEvent) return ["the server", "Some platforms send an answer only when it is whole."];
    if (this.unseen) return ["a turn that was sent from elsewhere", "It is shown once it ends."];
    if (tool) return [`the tool ${tool}`];
    if (step) return [`the step ${step}`];
    if (this.#lastEvent === "response.queued") return ["the turn's first output", "It may still be in the queue."];
    if (this.target.kind === "workflow") return ["the workflow"];
    return ["the model", "It may be thinking, or rate limited and about to be asked again."];
  }

  #breakOff() {
    for (const state of this.element.querySelectorAll(RUNNING)) {
      state.dataset.state = "incomplete";
      if (state.parentElement !== this.#steps) state.textContent = "Not finished";
    }
  }
}

function buttons(actions) {
  const all = Object.entries(actions).map(([label, onclick]) => el("button", { onclick }, label));
  return all.length > 0 && el("div.actions", {}, all);
}
