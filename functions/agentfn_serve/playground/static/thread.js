// A thread: sending its turns, following them, and keeping in step with the server.
//
// Two rules hold here. How a turn or a pause stands is read from the server, and never worked out. A message is in the
// outbox from before it is sent until the server has shown that it kept it.

import { call, path, randomId } from "./api.js";
import { Connection } from "./connection.js";
import { announce } from "./dom.js";
import { isMessage, isTyped, textOf } from "./items.js";
import { Poller } from "./poll.js";
import { listen, offer } from "./relay.js";
import { isLost, outbox, recall, save } from "./saved.js";
import { Transcript, isOpen, isTurnOf } from "./transcript.js";

const LET_GO = "The server did not answer, so the page has let go. The turn may still be running.";

/** It fires "change" when what it shows changes, "draft" when it adds to its draft, and "failed" with a message. */
export class Thread extends EventTarget {
  #connection = null;
  #version = null;
  /** Counts reads and turns, so that a slow read cannot replace what came after it. */
  #epoch = 0;
  #poller = new Poller(() => this.shown && this.sync());
  /** Whether the open turn was started on this page. */
  sending = false;
  /** Whether the server may know more than the page does. */
  unsure = false;
  /** Whether it is on the page. Only then does it look for changes. */
  shown = false;
  /** The thread as the server lists it. */
  info = null;

  /** A name lets the first turn be found and stopped where its stream is held back, as on Lambda. */
  constructor(target, { id = null, name = `playground-${randomId()}` } = {}) {
    super();
    Object.assign(this, { target, id, name });
    this.transcript = new Transcript(this);
  }

  get busy() {
    return this.#connection !== null;
  }

  get runningTurn() {
    return this.#connection?.turn;
  }

  /** What any protocol can call this thread. */
  get handle() {
    return this.target.stores ? (this.id ?? this.name) : null;
  }

  /** Its entries in the outbox. */
  get unsent() {
    return outbox.all().filter(({ thread }) => thread === this.id || thread === this.name);
  }

  /** What is in the message box: `text`, and `files` as parts of a message. */
  get draft() {
    return { text: recall(`${this.#draftName} text`) ?? "", files: recall(`${this.#draftName} files`) ?? [] };
  }

  /** The two are saved apart, so that a keystroke does not write megabytes of files again. */
  set draft({ text, files }) {
    save(`${this.#draftName} text`, text || null);
    if (files !== this.draft.files) save(`${this.#draftName} files`, files.length ? files : null);
  }

  get #draftName() {
    return `draft ${this.id ?? this.target.name}`;
  }

  /** Runs a turn on a message. Whatever goes wrong is shown with it. */
  send(item, { key = randomId(), sentTo = this.handle } = {}) {
    const entry = { item, key, sentTo, target: this.target.name, thread: this.id ?? this.name };
    outbox.add(entry);
    return this.#post(entry);
  }

  /** Runs a turn on a form's values. If the server refuses them, this throws, and the form still has them. */
  async submit(item) {
    if (this.busy) return;
    const key = randomId();
    const refusal = await this.send(item, { key });
    if (!refusal) return;
    this.#discard(this.unsent.find((entry) => entry.key === key));
    throw refusal;
  }

  /** The buttons of a turn that is not history. With `ended`, the server has said that it will not go on. */
  actionsFor(item, { retry, entry, ended }) {
    if (!this.target.usable || !isMessage(item)) return entry && !ended ? { Dismiss: () => this.#discard(entry) } : {};
    const again = () => {
      if (this.busy) return;
      // With the same key and body, a turn that did run is returned, and does not run twice.
      const asBefore = entry && !ended && this.handle ? entry : {};
      if (entry && !ended) this.#discard(entry);
      this.send({ type: "message", role: "user", content: item.content }, asBefore);
    };
    const edit = () => {
      const { text, files } = this.draft;
      const [typed, attached] = [item.content.filter(isTyped), item.content.filter((part) => !isTyped(part))];
      this.draft = { text: [textOf(typed), text].filter(Boolean).join("\n"), files: [...attached, ...files] };
      if (entry && !ended) this.#discard(entry);
      this.dispatchEvent(new Event("draft"));
    };
    return { ...(retry && !item.content.some(isLost) && { "Try again": again }), Edit: edit };
  }

  stop() {
    this.#connection?.stop(this.handle && (() => this.#findTurn()));
  }

  readTurns(query = {}) {
    const parameters = new URLSearchParams({ ...query, ...(!this.id && { model: this.target.name }) });
    return call(path`/v1/conversations/${this.handle}/turns?` + parameters);
  }

  /** Shows the thread as the server has it now. A thread that has sent nothing is not there yet. */
  async sync() {
    if (this.busy || !this.handle || !(this.id || this.unsent.length)) return;
    const epoch = ++this.#epoch;
    try {
      // A stopped turn's input may be stored after the turn has ended, with no new version.
      const page = await this.readTurns(this.#version && !this.unsent.length ? { version: this.#version } : {});
      if (epoch === this.#epoch) this.takePage(page, { same: page.version === this.#version && !page.data.length });
    } catch (error) {
      if (epoch !== this.#epoch) return;
      this.unsure = error.status !== 404;
      this.#changed();
    }
  }

  takePage(page, { same = false } = {}) {
    this.#identify(page.thread.id);
    [this.info, this.#version, this.unsure] = [page.thread, page.version, false];
    if (!same) this.transcript.takePage(page);
    const { records } = this.transcript;
    for (const entry of this.unsent) {
      const record = records.findLast((each) => isTurnOf(each, entry) && !isOpen(each));
      // A form keeps its own values, so only a message needs the server to have its words.
      if (!record || !(record.in_history || record.input.length || !isMessage(entry.item))) continue;
      this.transcript.turn(record.id, entry.key);
      outbox.remove(entry);
    }
    const open = records.find(isOpen);
    if (open) this.#follow(open);
    else this.#changed();
  }

  /** Returns the error if the server refused the turn. */
  async #post(entry) {
    const { item, key } = entry;
    const turn = this.transcript.turn(key);
    const earlier = this.handle ? [] : this.messages;
    const body = {
      model: this.target.name,
      conversation: entry.sentTo,
      input: [...earlier, item],
      metadata: { playground: key },
      include: ["agentfn.steps"],
      stream: true,
    };
    let relay;
    const onEvent = (event) => {
      if (event.type === "response.created") {
        this.#found(turn, event.response.id, event.response.conversation?.id);
        relay ??= offer(turn.id, item);
      }
      relay.send(event);
      turn.take(event);
    };
    this.#poller.hurry();
    try {
      const response = await this.#open(new Connection(turn, onEvent), true).read("/v1/responses", {
        method: "POST",
        body,
        key,
      });
      if (response) this.#ended(turn, entry, response);
      else outbox.update(entry, { stopped: this.handle ? LET_GO : "Stopped." });
    } catch (error) {
      const refused = !turn.id && error.status >= 400 && error.status < 500;
      // A reload breaks the connection too, so why it broke is not worth saving.
      turn.lostBecause = error.message;
      outbox.update(entry, refused ? { problem: error.message } : { unconfirmed: true });
      this.#failed(error.message);
      if (refused) return error;
    } finally {
      relay?.close();
      this.#close();
      this.sync();
    }
  }

  /** The messages in history, as far as they are loaded. */
  get messages() {
    const kept = this.transcript.records.filter((record) => record.in_history);
    return kept.flatMap(({ input, output }) => [...input, ...output]).filter(isMessage);
  }

  #ended(turn, entry, response) {
    const kept = !response.error && response.status !== "cancelled";
    turn.liveError = response.error;
    outbox.update(entry, { turnId: response.id });
    // A target that stores nothing has no record to show after a reload.
    if (!this.handle && response.error) outbox.update(entry, { problem: response.error.message });
    this.transcript.turn(entry.key, response.id);
    this.transcript.takeRecord({ ...response, input: [entry.item], in_history: kept, answers: {}, approval_ids: [] });
    if (response.error) return this.#failed(response.error.message);
    if (!kept) return announce("Stopped.");
    outbox.remove(entry);
    const said = response.output.filter(isMessage).map(({ content }) => textOf(content).slice(0, 2000));
    // The cards are there once the turn has been drawn.
    queueMicrotask(() => announce([...said, ...this.transcript.pending.map(({ title }) => title)].join(" ")));
  }

  /** Shows a turn that this page is not sending, until it ends. */
  async #follow({ id, background }) {
    const turn = Object.assign(this.transcript.turn(id), { id, unseen: !background });
    const onInput = (item) => {
      turn.unseen = false;
      turn.showInput([item]);
    };
    const stopListening = background ? null : listen(id, onInput, (event) => turn.take(event));
    const connection = this.#open(new Connection(turn, (event) => turn.take(event)), false);
    let response = null;
    try {
      response = await connection.read(path`/v1/responses/${id}?stream=true`);
      if (!response) turn.stopped(LET_GO, {});
    } catch (error) {
      turn.failed(`${error.message} The page will keep trying.`, null, {});
    }
    stopListening?.();
    this.#close();
    if (response) this.sync();
  }

  async #findTurn() {
    const turn = this.runningTurn;
    const found = await call(path`/v1/conversations/${this.handle}?model=${this.target.name}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    const turnId = found?.agentfn.open_response_ids.at(-1);
    if (turnId && !turn.id) this.#found(turn, turnId, found.id);
  }

  #found(turn, turnId, threadId) {
    turn.id = turnId;
    const entry = this.unsent.find(({ key }) => this.transcript.turn(key) === turn);
    if (entry) outbox.update(entry, { turnId });
    this.#identify(threadId);
    this.#changed();
  }

  #identify(id) {
    if (this.id || !id) return;
    // What was typed before the thread had an id is its draft, unless another new thread is being written by now.
    const draft = this.shown && this.draft;
    if (draft) this.draft = { text: "", files: [] };
    this.id = id;
    if (draft) this.draft = draft;
    for (const entry of this.unsent) outbox.update(entry, { thread: id });
  }

  #discard(entry) {
    if (!entry) return;
    outbox.remove(entry);
    this.transcript.forget(entry.key);
    this.#changed();
  }

  #open(connection, sending) {
    this.#epoch++;
    [this.#connection, this.sending, connection.turn.running] = [connection, sending, true];
    this.#changed();
    return connection;
  }

  #close() {
    this.#connection.turn.running = false;
    [this.#connection, this.sending, this.#version, this.unsure] = [null, false, null, Boolean(this.handle)];
    this.#changed();
  }

  #failed(message) {
    this.dispatchEvent(new CustomEvent("failed", { detail: message }));
  }

  #changed() {
    this.transcript.draw();
    this.dispatchEvent(new Event("change"));
    this.watch();
  }

  /** While the thread waits for someone, looks for changes now and then. */
  watch() {
    if (this.shown && !this.busy && (this.unsure || this.transcript.waits)) this.#poller.later();
    else this.#poller.cancel();
  }
}
