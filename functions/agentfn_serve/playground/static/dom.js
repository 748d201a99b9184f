// Building elements. Strings only ever become text nodes: nothing in the playground parses HTML.

export const byId = (id) => document.getElementById(id);

/** `el("a.link", {href, onclick}, "text", child)`. Attributes and children that are null or false are left out. */
export function el(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key.slice("on".length), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("aria-hidden", "true");
  use.setAttribute("href", `#${name}-icon`);
  svg.append(use);
  return svg;
}

export function iconButton(name, label, onclick) {
  return el("button.quiet.square", { type: "button", "aria-label": label, onclick }, icon(name));
}

/** A link to a web or mail address. Any other kind is only shown, after its label. */
export function link(address, label, title) {
  const url = URL.canParse(address) ? new URL(address) : null;
  if (!["http:", "https:", "mailto:"].includes(url?.protocol)) return el("span", {}, label, ` (${address})`);
  const tip = title ? `${url.href}\n${title}` : url.href;
  return el("a", { href: url.href, title: tip, target: "_blank", rel: "noopener noreferrer" }, label);
}

export function codeBlock(text, language) {
  const code = el("code", {}, text);
  const button = copyButton("Copy", () => text, code);
  return el("figure.code", {}, el("figcaption", {}, el("span", {}, language), button), el("pre", {}, code));
}

/** Copies what `read` gives. Where the browser refuses that, as on plain http, it selects `shown` instead. */
export function copyButton(name, read, shown) {
  const label = el("span", {}, name);
  async function copy() {
    try {
      await navigator.clipboard.writeText(read());
      label.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(shown);
      label.textContent = "Selected";
    }
    announce(label.textContent);
    setTimeout(() => (label.textContent = name), 2000);
  }
  return el("button.quiet.copy", { type: "button", onclick: copy }, icon("copy"), label);
}

export function fold(iconName, title, body) {
  return el("details.fold", {}, el("summary", {}, icon(iconName), title), el("div", {}, body));
}

/** An error that belongs to nothing in view. It lies above all else until it is closed. */
export function toast(message, action) {
  const element = byId("toast");
  const close = () => element.togglePopover(false);
  action?.addEventListener("click", close);
  element.replaceChildren(
    el("div.problem", { role: "alert" }, prose(message), action, iconButton("close", "Close", close)),
  );
  close();
  element.showPopover();
}

/** Asks before something is deleted. */
export function confirmed(title, text) {
  const dialog = byId("confirm");
  byId("confirm-title").textContent = title;
  byId("confirm-text").textContent = text;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

/** A message of the server's, which puts names between backticks. */
export function prose(message) {
  const pieces = message.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? el("code", {}, piece) : piece));
  return el("span", {}, pieces);
}

/** Shows a message in an element, or hides the element if there is none. */
export function say(element, message) {
  element.replaceChildren(prose(message ?? ""));
  element.hidden = !message;
}

/** A Unix time, as the user writes dates. */
export const dateOf = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Tells screen readers. */
export function announce(message) {
  byId("announcer").textContent = message;
}
