// What the user has typed and the server has yet to keep. It outlives a reload, but not the tab, and is one caller's.

import { STORAGE_PREFIX, caller, storage } from "./api.js";

const values = new Map();
/** The names of the values that are too large for the browser's storage. */
const atRisk = new Set();
/** A turn that the sign-out breaks off must not save its message again. */
let signedOut = false;

const keyOf = (name) => `${STORAGE_PREFIX}${caller.id} ${name}`;

export function recall(name) {
  if (!values.has(name)) values.set(name, JSON.parse(storage()?.getItem(keyOf(name)) ?? "null"));
  return values.get(name);
}

/** Null forgets. If the value does not fit, its files' contents are left out of the copy that outlives a reload. */
export function save(name, value) {
  if (signedOut) return;
  values.set(name, value);
  atRisk.delete(name);
  if (value === null) return storage()?.removeItem(keyOf(name));
  if (store(name, JSON.stringify(value))) return;
  atRisk.add(name);
  store(name, JSON.stringify(value, withoutFiles));
}

/** Whether this part of a message is a file whose contents did not outlive a reload. */
export const isLost = (part) => part.file_data === "" || part.image_url === "";

const withoutFiles = (key, value) => (key === "file_data" || key === "image_url" ? "" : value);

function store(name, text) {
  try {
    storage().setItem(keyOf(name), text);
    return true;
  } catch {
    return false;
  }
}

/**
 * The messages that the server is not known to have kept. Each has its `item`, a retry `key`, its `target`, its
 * `thread`, the id or name that it was `sentTo` and, once they are known, its `turnId`, and a `problem`, `unconfirmed` or `stopped`.
 */
export const outbox = {
  all: () => recall("outbox") ?? [],
  add: (entry) => keep([...outbox.all(), entry]),
  remove: (entry) => keep(outbox.all().filter((other) => other !== entry)),
  update(entry, fields) {
    Object.assign(entry, fields);
    keep(outbox.all());
  },
};

function keep(entries) {
  save("outbox", entries.length ? entries : null);
  dispatchEvent(new Event("outbox"));
}

addEventListener("beforeunload", (event) => atRisk.size && event.preventDefault());
addEventListener("signout", () => {
  signedOut = true;
  atRisk.clear();
});
