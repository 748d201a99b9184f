// Looking for changes that someone else may make. Each look is a request that costs money, so they grow rarer.

const [FIRST_MS, LAST_MS] = [1500, 30_000];

export class Poller {
  #timer = null;
  #pause = FIRST_MS;

  /** `look` is not called while the tab is hidden. Whoever shows it again must look then. */
  constructor(look) {
    this.look = look;
  }

  /** Looks once, after a pause. */
  later() {
    this.cancel();
    this.#timer = setTimeout(() => {
      this.#pause = Math.min(this.#pause * 1.2, LAST_MS);
      if (!document.hidden) this.look();
    }, this.#pause);
  }

  /** Something has just happened, so more may soon. */
  hurry() {
    this.#pause = FIRST_MS;
  }

  cancel() {
    clearTimeout(this.#timer);
  }
}
