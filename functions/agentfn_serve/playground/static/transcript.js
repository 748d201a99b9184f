// A thread's turns on the page. It draws what the server last said, and below that the messages that it has not kept.

import { el, say } from "./dom.js";
import { isMessage } from "./items.js";
import { Pause, isPause, pauseId } from "./pause.js";
import { Referral, announcedIn } from "./referral.js";
import { Turn } from "./turn.js";

const UNCONFIRMED = "The server has not confirmed this message.";
const SAFE_TO_REPEAT = "If it did arrive, trying again does not run it twice.";
const TAKES_NO_MESSAGE = "This workflow takes no message until the request above is decided or withdrawn.";

export const isOpen = ({ status }) => status === "queued" || status === "in_progress";
/** Whether this record of the server's is the turn of this entry of the outbox. */
export const isTurnOf = (record, entry) => record.id === entry.turnId || record.metadata.playground === entry.key;

export class Transcript {
  #list = el("div.turns");
  #problem = el("p.problem", { role: "alert", hidden: true });
  #earlier = el("button.earlier", { hidden: true, onclick: () => this.#loadEarlier() }, "Show earlier turns");
  element = el("div", {}, this.#earlier, this.#problem, this.#list);

  /** The server's turns, oldest first. */
  records = [];
  /** The cursor of the turns before those. */
  #next = null;
  /** Each `Turn`, under its id and under the key that it was sent with. */
  #turns = new Map();
  /** The record that each `Turn` shows. */
  #drawn = new WeakMap();
  #pauses = new Map();
  #referrals = new Map();

  constructor(thread) {
    this.thread = thread;
  }

  get isEmpty() {
    return !this.#list.hasChildNodes();
  }

  /** The cards of the pauses that the thread stands at. */
  get pending() {
    const tip = this.records.findLast((record) => record.in_history);
    return (tip?.output ?? []).filter(isPause).flatMap((item) => this.#pauses.get(pauseId(item)) ?? []);
  }

  /** Whether someone else could change the thread at any moment. */
  get waits() {
    return this.pending.length > 0 || this.#referred;
  }

  /** What a message would do to all that the thread waits for, in sentences. */
  get effects() {
    if (this.#referred && this.thread.target.kind === "workflow") return [TAKES_NO_MESSAGE];
    return [...new Set(this.pending.map((card) => card.effect))];
  }

  get #referred() {
    return [...this.#referrals.values()].some((referral) => referral.waits);
  }

  /** The `Turn` that goes by any of these ids or keys. From now on it goes by all of them. */
  turn(...names) {
    const turn = names.map((name) => this.#turns.get(name)).find(Boolean) ?? new Turn(this.thread.target);
    for (const name of names) if (name) this.#turns.set(name, turn);
    return turn;
  }

  forget(key) {
    this.#turns.delete(key);
  }

  /** Takes the newest page of turns. Earlier ones stay if the page joins on to them. */
  takePage({ data, next }) {
    const joint = this.records.findIndex(({ id }) => id === data.at(-1)?.id);
    if (joint <= 0 || !next) this.#next = next;
    this.records = [...(next && joint > 0 ? this.records.slice(0, joint) : []), ...data.toReversed()];
    for (const referral of this.#referrals.values()) referral.refresh();
  }

  /** Takes one turn that has just ended, ahead of the next page. */
  takeRecord(record) {
    this.records = [...this.records.filter(({ id }) => id !== record.id), record];
  }

  draw() {
    const { unsent, runningTurn } = this.thread;
    const stored = this.records.map((record) => {
      const entry = unsent.find((each) => isTurnOf(record, each));
      const turn = this.turn(record.id, entry?.key);
      turn.showInput(record.input.length || !entry ? record.input : [entry.item]);
      if (turn !== runningTurn && !isOpen(record)) this.#drawEnded(turn, record, entry);
      return turn;
    });
    const local = unsent
      .filter((entry) => !this.records.some((record) => isTurnOf(record, entry)))
      .map((entry) => this.#drawUnsent(entry));
    this.#arrange([...new Set([...stored, ...local])].map(({ element }) => element));
    this.#drawPauses();
    this.#hideOldNotices();
    this.#earlier.hidden = !this.#next;
  }

  #drawEnded(turn, record, entry) {
    if (this.#drawn.get(turn) !== record) {
      this.#drawn.set(turn, record);
      turn.settle(record);
      this.#addCards(turn, record);
    }
    if (record.in_history) return turn.completed(record);
    const item = entry?.item ?? record.input.findLast(isMessage);
    const isLast = record === this.records.at(-1);
    const actions = item ? this.thread.actionsFor(item, { retry: isLast, entry, ended: true }) : {};
    if (!record.error) return turn.stopped("Stopped. The model will not see this turn.", actions);
    const { tools_ran } = record.error;
    const message = (turn.liveError ?? record.error).message;
    const ran = `\nA ${this.thread.target.kind === "workflow" ? "step" : "tool"} had already run.`;
    turn.failed(message + (tools_ran ? ran : ""), record.cause, actions);
  }

  #drawUnsent(entry) {
    const turn = this.turn(entry.key);
    turn.showInput([entry.item]);
    if (turn === this.thread.runningTurn) return turn;
    const actions = this.thread.actionsFor(entry.item, { retry: true, entry, ended: false });
    const unknown = [turn.lostBecause, UNCONFIRMED, this.thread.handle && SAFE_TO_REPEAT].filter(Boolean).join(" ");
    if (entry.stopped) turn.stopped(entry.stopped, actions);
    else turn.failed(entry.problem ?? unknown, null, actions);
    return turn;
  }

  #addCards(turn, record) {
    for (const item of record.output.filter(isPause)) {
      if (this.#pauses.has(pauseId(item))) continue; // A turn that got some of its answers asks for the rest again.
      const card = new Pause(item, (answer) => this.thread.submit(answer));
      this.#pauses.set(card.id, card);
      turn.cards.append(card.element);
    }
    for (const id of record.approval_ids.filter((each) => !this.#referrals.has(each))) {
      const onEnded = (wasWaiting) => {
        this.#hideOldNotices();
        if (wasWaiting) this.thread.sync();
      };
      this.#referrals.set(id, new Referral(id, onEnded));
      turn.cards.append(this.#referrals.get(id).element);
    }
  }

  /** Hides the server's sentence that a request is waiting, once its card says otherwise. */
  #hideOldNotices() {
    if (!this.#referrals.size) return;
    for (const { id, output } of this.records)
      for (const item of output)
        if (announcedIn(item).every((each) => this.#referrals.get(each)?.ended)) this.#turns.get(id)?.hide(item);
  }

  #drawPauses() {
    const answers = new Map();
    // The server's own list has the last word. It lacks only the results of a client's tools.
    for (const { input } of this.records.filter((record) => record.in_history)) {
      for (const item of input.filter((each) => !isMessage(each)))
        answers.set(pauseId(item), { approved: item.approve !== false });
    }
    for (const record of this.records) for (const pair of Object.entries(record.answers)) answers.set(...pair);
    const [pending, { busy, unsure }] = [this.pending, this.thread];
    for (const [id, card] of this.#pauses)
      card.show({ pending: pending.includes(card), answer: answers.get(id), busy, unsure });
  }

  /** Moves as little as it can, because a moved element loses the focus. */
  #arrange(elements) {
    const wanted = new Set(elements);
    for (const child of [...this.#list.children]) if (!wanted.has(child)) child.remove();
    let place = this.#list.firstChild;
    for (const element of elements) {
      if (element === place) place = place.nextSibling;
      else this.#list.insertBefore(element, place);
    }
  }

  async #loadEarlier() {
    const after = this.#next;
    try {
      const page = await this.thread.readTurns({ after });
      if (after !== this.#next) return; // Pressed twice.
      const scroller = this.element.closest("#scroller");
      const below = scroller && scroller.scrollHeight - scroller.scrollTop;
      [this.records, this.#next] = [[...page.data.toReversed(), ...this.records], page.next];
      this.draw();
      scroller?.scrollTo(0, scroller.scrollHeight - below);
      say(this.#problem, null);
    } catch (error) {
      say(this.#problem, error.message);
    }
  }
}
