// How the items of a turn look. A view has an `element`, and may have `update(item)` and `append(text)`.

import { readExactly, showValue, summarize } from "./data.js";
import { copyButton, el, fold, icon, link } from "./dom.js";
import { Markdown } from "./markdown.js";

const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;
// The form in which a text file reaches the model, and so is stored.
const TEXT_FILE = /^Attached file (.{0,300}) \(\S+\):\n/;
const CALL_STATES = { in_progress: "Running", completed: "Done", failed: "Failed", incomplete: "Not finished" };

/** `speaker` is the target's name. An item that has no look of its own gets no view. */
export function viewOf(item, speaker) {
  if (item.type === "message") return item.role === "assistant" ? answer(item, speaker) : said(item);
  if (item.type === "reasoning") return reasoning(item);
  if (item.type === "mcp_call") return toolCall(item);
  if (item.type !== "function_call_output") return null;
  const shown = typeof item.output === "string" ? showValue(readExactly(item.output)) : item.output.map(part);
  return { element: el("div.said", {}, el("span.unseen", {}, "You answered:"), el("div.bubble", {}, shown)) };
}

export const textOf = (parts) => parts.map(({ text, refusal }) => text ?? refusal ?? "").join("\n\n");

export const isMessage = ({ type }) => type === "message";

/** Whether a part of a message is what the user wrote, and not a file. */
export const isTyped = ({ text }) => text !== undefined && !TEXT_FILE.test(text);

export const nameOf = ({ filename, text }) => filename || TEXT_FILE.exec(text)?.[1] || "File";

/** What the user wrote or, with only files, their names. */
export function titleOf(item) {
  if (!isMessage(item)) return "";
  return (textOf(item.content.filter(isTyped)).trim() || item.content.map(nameOf).join(", ")).slice(0, 60);
}

function said({ role, content }) {
  const who = role === "user" ? el("span.unseen", {}, "You said:") : el("span.author", {}, role);
  return { element: el("div.said", {}, who, content.map(part)) };
}

function part({ text, filename, image_url, file_data, file_url }) {
  if (text === undefined) return file(image_url ?? file_data ?? file_url, filename);
  const [header, name] = TEXT_FILE.exec(text) ?? [];
  if (!header) return el("div.bubble", { dir: "auto" }, text);
  return fold("file", [el("b", {}, name)], el("div.value", {}, text.slice(header.length)));
}

function file(url, name) {
  if (!url) return el("span.file", {}, icon("file"), el("span", {}, name));
  if (PICTURE.test(url)) return el("img.picture", { src: url, alt: name || "An image" });
  if (!url.startsWith("data:")) return el("span.file", {}, icon("file"), link(url, name || url));
  // Without its own media type, no browser would show it as a page.
  const href = url.replace(/^data:[^;,]*/, "data:application/octet-stream");
  return el("span.file", {}, icon("file"), el("a", { href, download: name || "file" }, name || "File"));
}

function answer({ author }, speaker) {
  const [markdown, files] = [new Markdown(), el("div.sources")];
  const who = author ? el("span.author", {}, author) : el("span.unseen", {}, `${speaker} said:`);
  const copy = copyButton("Copy text", () => markdown.text, markdown.element);
  return {
    element: el("div.answer", {}, who, markdown.element, files, copy),
    append: (text) => markdown.append(text),
    update({ content }) {
      markdown.finish(textOf(content));
      copy.hidden = !markdown.text;
      // A source that is cited in several places is listed once.
      const sources = content.flatMap((each) => each.annotations ?? []);
      files.replaceChildren(
        ...[...new Map(sources.map((each) => [each.url ?? each.filename, each])).values()].map(source),
      );
    },
  };
}

/** A citation, or a file that a tool or a workflow made. */
function source({ url, title, filename, file_id }) {
  return file(url, title || filename || file_id || (url?.startsWith("data:") ? "" : url));
}

function reasoning({ author, progress }) {
  const markdown = new Markdown();
  const title = [el("b", {}, progress ? "Progress" : "Reasoning"), el("span.gist", {}, author)];
  const element = fold(progress ? "workflow" : "thought", title, markdown.element);
  return {
    element,
    append(text) {
      if (!markdown.text) element.open = true;
      markdown.append(text);
    },
    update({ summary }) {
      if (markdown.text) element.open = false;
      markdown.finish(textOf(summary));
    },
  };
}

function toolCall({ name, arguments: given }) {
  const [value, state, result] = [readExactly(given), el("span.state"), el("div")];
  const title = [el("b", {}, name), el("span.gist", {}, summarize(value)), state];
  return {
    element: fold("tool", title, [el("span.author", {}, "Arguments"), showValue(value), result]),
    update({ status, output, error }) {
      state.textContent = CALL_STATES[status];
      state.dataset.state = status;
      const text = output ?? error?.content;
      if (text) result.replaceChildren(el("span.author", {}, "Result"), showValue(readExactly(text)));
    },
  };
}
