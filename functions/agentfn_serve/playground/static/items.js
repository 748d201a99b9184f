// How the items of a turn look. A view has an `element`, and may have `update(item)` and `append(text)`.

import { readExactly, showValue, summarize } from "./data.js";
import { el, icon, link } from "./dom.js";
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
  if (PICTURE.test(url)) return el("img.picture", { src: url, alt: name || "An image" });
  if (!url.startsWith("data:")) return el("span.file", {}, icon("file"), link(url, name || url));
  // Without its own media type, no browser would show it as a page.
  const href = url.replace(/^data:[^;,]*/, "data:application/octet-stream");
  return el("span.file", {}, icon("file"), el("a", { href, download: name || "file" }, name || "File"));
}

function answer({ author }, speaker) {
  const [markdown, files] = [new Markdown(), el("div")];
  const who = author ? el("span.author", {}, author) : el("span.unseen", {}, `${speaker} said:`);
  return {
    element: el("div.answer", {}, who, markdown.element, files),
    append: (text) => markdown.append(text),
    update({ content }) {
      markdown.finish(textOf(content));
      files.replaceChildren(...content.flatMap((each) => each.annotations ?? []).map(source));
    },
  };
}

function source({ url = "", title, filename }) {
  return file(url, title || filename || url);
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

function fold(iconName, title, body) {
  return el("details.fold", {}, el("summary", {}, icon(iconName), title), el("div", {}, body));
}
