// The box in which a message is written and files are attached. What is in it is the shown thread's draft.

import { readAttachment, sizeOf } from "./attachments.js";
import { byId, el, icon, iconButton, say } from "./dom.js";
import { nameOf } from "./items.js";
import { isLost } from "./saved.js";

/** As base64, this much fits in a request of 20 MB. */
const MOST_MEGABYTES = 14;
/** Stop takes the place of Send, so the second half of a double click or tap lands on it. */
const DOUBLE_CLICK_MS = 500;

const [form, message, problem, warning] = ["composer", "message", "composer-error", "composer-warning"].map(byId);
// A machine with no pointer at all is worked by its keyboard.
const hasKeyboard = matchMedia("(pointer: fine), (pointer: none)");
let thread = null;
let clickedSendAt = -Infinity;
/** Resolves once the files that were chosen have been read. */
let reading = Promise.resolve();

/** Points the box at a thread and shows that thread's state. With none, it hides the box. */
export function compose(shown) {
  const changed = shown !== thread;
  thread = shown;
  form.hidden = !thread;
  if (!thread) return;
  if (changed) {
    say(problem, null);
    showDraft();
  }
  const { name, inputSchema } = thread.target;
  const idle = inputSchema ? "Or send the input as JSON" : `Message ${name}`;
  message.placeholder = thread.transcript.pending.length && !thread.busy ? "Or send a message instead" : idle;
  byId("send").hidden = thread.busy;
  byId("stop").hidden = !thread.busy;
  warn();
}

/** On a phone, that would raise the keyboard over the answer. */
export function focusComposer() {
  if (hasKeyboard.matches) message.focus();
}

export function showDraft() {
  const { text, files } = thread.draft;
  if (message.value !== text) message.value = text;
  function chip(file) {
    function remove() {
      setFiles(thread, (all) => all.filter((other) => other !== file));
      say(problem, null);
      focusComposer();
    }
    const name = nameOf(file);
    const label = el("span", {}, name, isLost(file) && " (attach it again)");
    return el("li.file", {}, icon("file"), label, iconButton("close", `Remove ${name}`, remove));
  }
  byId("attachments").replaceChildren(...files.map(chip));
  warn();
}

/** Says what a message would do to the pauses that the thread stands at. */
function warn() {
  const { text, files } = thread.draft;
  say(warning, (text || files.length) && !thread.busy ? thread.transcript.effects.join(" ") : null);
}

async function submit() {
  const to = thread;
  await reading;
  const { text, files } = to.draft;
  if (to.busy || !(text.trim() || files.length)) return;
  const lost = files.find(isLost);
  if (lost) return say(problem, `${nameOf(lost)} was too large to outlast a reload. Remove it, and attach it again.`);
  say(problem, null);
  to.draft = { text: "", files: [] };
  to.send({ type: "message", role: "user", content: text.trim() ? [...files, { type: "input_text", text }] : files });
  if (to === thread) showDraft();
}

function attach(chosen) {
  const to = thread;
  say(problem, null);
  async function add(file) {
    if (file.size + to.draft.files.reduce((sum, part) => sum + sizeOf(part), 0) > MOST_MEGABYTES * 2 ** 20) {
      throw new Error(`${file.name} does not fit. The files of one message can be ${MOST_MEGABYTES} MB in all.`);
    }
    const part = await readAttachment(file);
    setFiles(to, (all) => [...all, part]);
  }
  const refusals = [];
  function refuse(error) {
    refusals.push(error.message);
    say(problem, refusals.join(" "));
  }
  for (const file of chosen) reading = reading.then(() => add(file)).catch(refuse);
}

function setFiles(to, change) {
  to.draft = { ...to.draft, files: change(to.draft.files) };
  if (to === thread) showDraft();
}

function takeFiles(event, { files }) {
  if (!files.length || !thread) return;
  event.preventDefault();
  attach([...files]);
}

function keepText() {
  thread.draft = { ...thread.draft, text: message.value };
  warn();
}

const overlayIsOpen = () => document.querySelector("dialog[open], #sidebar:popover-open");

form.addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
});
message.enterKeyHint = hasKeyboard.matches ? "send" : "enter";
message.addEventListener("input", keepText);
message.addEventListener("keydown", (event) => {
  // A phone's keyboard has no Shift+Enter, so there Enter adds a line.
  const sends = event.ctrlKey || event.metaKey || (hasKeyboard.matches && !event.shiftKey);
  if (event.key !== "Enter" || !sends || event.isComposing) return;
  event.preventDefault();
  submit();
});
addEventListener("paste", (event) => {
  const { target, clipboardData } = event;
  if (!thread || overlayIsOpen() || (target !== message && target.closest?.("input, textarea"))) return;
  // A spreadsheet's cells come as text and as a picture, and the text is what was meant.
  if (!clipboardData.types.includes("text/plain")) return takeFiles(event, clipboardData);
  if (target === message) return;
  event.preventDefault();
  message.focus();
  message.setRangeText(clipboardData.getData("text/plain"), message.selectionStart, message.selectionEnd, "end");
  keepText();
});
byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => {
  attach([...target.files]);
  target.value = "";
});
byId("send").addEventListener("click", ({ timeStamp }) => (clickedSendAt = timeStamp));
byId("stop").addEventListener("click", ({ timeStamp, detail: clicks }) => {
  if (clicks !== 2 && timeStamp - clickedSendAt > DOUBLE_CLICK_MS) thread.stop();
});
addEventListener("keydown", ({ key, isComposing }) => {
  if (key !== "Escape" || isComposing || overlayIsOpen()) return;
  if (thread?.sending) thread.stop(); // A stray key must not cancel another client's turn.
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
