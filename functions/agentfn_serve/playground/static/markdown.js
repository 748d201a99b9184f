// Markdown as elements, for text that may still be growing. The server parses it. Until it has, text shows as written.

import { call } from "./api.js";
import { codeBlock, el, link } from "./dom.js";

const MOST_CHARACTERS = 200_000;
const LEAST_PAUSE_MS = 1000;
// An address ends at a space, or at punctuation of a script that has no spaces, such as "。".
const ADDRESS = /(https?:\/\/(?:(?![<>"])[!-~]|[\p{L}\p{N}\p{M}])+)/u;

export class Markdown {
  element = el("div.markdown", { dir: "auto" });
  text = "";
  /** The start of the text that is shown as elements, and the rest. */
  #parsed = "";
  #rest = el("p.plain");
  #timer = null;

  /** A growing text is parsed up to its last whole line, and less often the longer it gets. */
  append(more) {
    this.text += more;
    this.#rest.append(more);
    if (!this.#rest.parentNode) this.element.append(this.#rest);
    if (!more.includes("\n")) return;
    const parseLines = () => this.#parse(this.text.slice(0, this.text.lastIndexOf("\n") + 1));
    this.#timer ??= setTimeout(parseLines, Math.max(LEAST_PAUSE_MS, this.text.length / 10));
  }

  /** Takes the whole text, and resolves once that is shown as well as it can be. */
  async finish(text) {
    if (text !== this.text) {
      this.text = text;
      this.#draw("", []);
    }
    await this.#parse(text);
  }

  async #parse(text) {
    clearTimeout(this.#timer);
    this.#timer = null;
    if (text === this.#parsed) return;
    const nodes = await parsed(text);
    if (nodes && this.text.startsWith(text) && text.length > this.#parsed.length) this.#draw(text, nodes);
  }

  #draw(parsedText, nodes) {
    this.#parsed = parsedText;
    const rest = this.text.slice(parsedText.length);
    this.#rest.textContent = rest;
    this.element.replaceChildren(...built(nodes), ...(rest ? [this.#rest] : []));
  }
}

let batch = null;

/** A text's nodes, or null if there are none to be had. Texts that are asked for together share a request. */
async function parsed(text) {
  const size = text.length + 1;
  if (size > MOST_CHARACTERS) return null;
  if (!batch || batch.size + size > MOST_CHARACTERS) {
    const next = (batch = { texts: [], size: 0 });
    next.trees = Promise.resolve().then(() => {
      if (batch === next) batch = null;
      return call("/playground/markdown", { method: "POST", body: next.texts }).catch(() => []);
    });
  }
  batch.size += size;
  const index = batch.texts.push(text.toWellFormed()) - 1;
  return (await batch.trees)[index] ?? null;
}

function built(nodes, inLink = false) {
  return nodes.flatMap((node) => (typeof node !== "string" ? element(node, inLink) : inLink ? node : linked(node)));
}

function element([tag, attributes, ...children], inLink) {
  if (tag === "pre") return codeBlock(children[0], attributes.language);
  if (tag === "code") return el("code", {}, children);
  const inner = built(children, inLink || tag === "a" || tag === "img");
  if (tag === "a") return link(attributes.href, inner.length ? inner : attributes.href, attributes.title);
  if (tag === "img") {
    // To load an image would tell its host whatever the model put in its address.
    const label = ["Image: ", ...(inner.length ? inner : [attributes.src])];
    return inLink ? label : link(attributes.src, label, attributes.title);
  }
  if (tag === "table") return el("div.table", { tabindex: 0 }, el("table", {}, inner));
  if (/^h[1-5]$/.test(tag)) return el(`h${Number(tag[1]) + 1}`, {}, inner); // The page has the h1.
  return el(tag, { start: attributes.start, class: attributes.style?.replace("text-align:", "") }, inner);
}

/** Text, with each bare address in it as a link. */
function linked(text) {
  return text.split(ADDRESS).flatMap((piece, index) => {
    if (index % 2 === 0) return piece;
    const punctuation = `.,;:!?'_~*]${piece.includes("(") ? "" : ")"}`;
    let end = piece.length;
    while (punctuation.includes(piece[end - 1])) end--;
    const address = piece.slice(0, end);
    return [URL.canParse(address) ? link(address, address) : address, piece.slice(end)];
  });
}
