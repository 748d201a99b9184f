// The connection to one open turn: reading its stream, resuming that, and stopping the turn.

import { ApiError, call, path, sleep, stream } from "./api.js";

const LOOK_AGAIN_MS = 300;
const STOP_PATIENCE_MS = 4000;
/** The request has ended, and the turn goes on. */
const RESUMABLE = ["follow_timeout", "shutting_down"];

export class Connection {
  #abort = new AbortController();
  #stopping = null;
  #closed = false;
  #background = false;

  /** `onEvent` gets each event of the stream. */
  constructor(turn, onEvent) {
    this.turn = turn;
    this.onEvent = onEvent;
  }

  /** Returns the response that the stream ends in, or null if the page let go before the server said how it ended. */
  async read(route, options) {
    try {
      for (;;) {
        const { response, error } = await this.#readOnce(route, options);
        if (!error) return response;
        if (!RESUMABLE.includes(error.code)) throw new ApiError(error.message, 0, error.code);
        // Only a background turn keeps its events. Any other is sent again whole.
        const rest = this.#background ? `&starting_after=${error.sequence_number}` : "";
        [route, options] = [path`/v1/responses/${this.turn.id}?stream=true` + rest, {}];
        await sleep(LOOK_AGAIN_MS);
      }
    } catch (error) {
      if (this.#abort.signal.aborted) return await this.#stopping;
      throw error;
    } finally {
      this.#closed = true;
    }
  }

  /**
   * A dropped connection stops a turn only if every gateway passes that on, so the server is told first.
   * `findTurn` looks for the turn's id, for when the stream is held back. Without it, there is no one to tell.
   */
  async stop(findTurn) {
    if (this.#stopping) return;
    this.turn.stopping();
    const told = findTurn ? this.#cancel(findTurn).catch(() => null) : null;
    this.#stopping = Promise.race([told, sleep(STOP_PATIENCE_MS).then(() => null)]);
    await this.#stopping;
    this.#abort.abort();
  }

  async #readOnce(route, options) {
    let response;
    for await (const event of stream(route, { ...options, signal: this.#abort.signal })) {
      if (event.type === "error") return { error: event };
      response = event.response ?? response;
      this.#background ||= response?.background;
      this.onEvent(event);
    }
    return { response };
  }

  async #cancel(findTurn) {
    while (!this.turn.id && !this.#closed) {
      await findTurn();
      if (!this.turn.id) await sleep(LOOK_AGAIN_MS);
    }
    return this.#closed ? null : call(path`/v1/responses/${this.turn.id}/cancel`, { method: "POST" });
  }
}
