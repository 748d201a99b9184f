// The server has a foreground turn's words only once it ends. Until then, the tab that sent it tells the others.

import { STORAGE_PREFIX, caller } from "./api.js";

const open = (turnId) => new BroadcastChannel(`${STORAGE_PREFIX}${caller.id} ${turnId}`);

/** Offers a turn's input and events. Returns a function to `send` each event, and one to `close`. */
export function offer(turnId, item) {
  const [channel, events] = [open(turnId), []];
  let wanted = false;
  channel.onmessage = ({ data }) => {
    if (data !== "wanted") return;
    wanted = true;
    channel.postMessage({ item, events, from: 0 });
  };
  function send(event) {
    if (wanted) channel.postMessage({ events: [event], from: events.length });
    events.push(event);
  }
  return { send, close: () => channel.close() };
}

/** Asks for a turn that another tab may offer. Returns a function that stops listening. */
export function listen(turnId, onInput, onEvent) {
  const channel = open(turnId);
  let seen = 0;
  channel.onmessage = ({ data }) => {
    if (!data.events || data.from > seen) return;
    if (data.item) onInput(data.item);
    for (const event of data.events.slice(seen - data.from)) onEvent(event);
    seen = Math.max(seen, data.from + data.events.length);
  };
  channel.postMessage("wanted");
  return () => channel.close();
}
