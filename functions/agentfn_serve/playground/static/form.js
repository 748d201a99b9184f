// A form for a JSON Schema. A field's `read` gives JSON text, so no digit is lost, or nothing if it is to be left out.

import { randomId } from "./api.js";
import { el, say } from "./dom.js";
import { recall, save } from "./saved.js";
import { example, resolve } from "./schema.js";

const DEEPEST = 3;
/** How the server names a place in a value: "Expected `str` - at `$.a[0]`", or from pydantic "`a.0`: Too short". */
const PLACED = [/^(?<what>.*?) - at `\$\.?(?<place>[^`]*)`/, /^`(?<place>[^`]+)`: (?<what>[^;]*)/];

/**
 * `submit` gets the JSON text. If it throws, the form says why. What is typed is saved under `name`, so it outlasts
 * a refusal, a visit to another thread and a reload.
 */
export function schemaForm(schema, { name, label, action, submit }) {
  const { element, read } = field(schema, { root: schema, label, required: true, depth: 0, path: "" });
  const problem = el("p.problem", { role: "alert", hidden: true });
  const button = el("div.actions", {}, el("button.primary", {}, action));
  const form = el("form", { novalidate: true, onsubmit, oninput }, element, problem, button);
  const inputs = [...form.querySelectorAll("input, textarea")];
  const property = (input) => (input.type === "radio" ? "checked" : "value");
  const values = recall(`form ${name}`);
  if (values?.length === inputs.length) inputs.forEach((input, index) => (input[property(input)] = values[index]));

  function oninput({ target }) {
    if (!inputs.includes(target)) return;
    save(
      `form ${name}`,
      inputs.map((input) => input[property(input)]),
    );
    complain(target.closest("[data-path]"), null);
  }
  function onsubmit(event) {
    event.preventDefault();
    say(problem, null);
    for (const each of form.querySelectorAll("[data-path]")) complain(each, null);
    const wrong = inputs.filter(faultOf);
    for (const input of wrong.toReversed()) complain(input.closest("[data-path]"), faultOf(input));
    if (!wrong.length) submit(read()).catch(showRefusal);
  }
  function showRefusal({ message }) {
    const reason = reasonIn(message);
    const { what, place } = PLACED.map((pattern) => pattern.exec(reason)).find(Boolean)?.groups ?? {};
    const holds = ({ dataset: { path } }) => !path || `${place}.`.replaceAll("[", ".").startsWith(`${path}.`);
    const at = what && [...form.querySelectorAll("[data-path]")].findLast(holds);
    if (at) return complain(at, what);
    say(problem, reason);
    problem.scrollIntoView({ block: "nearest" });
  }
  return form;
}

/** The server's message without the schema, or the pause's id, that comes before the fault. */
function reasonIn(message) {
  const fault = /^This workflow starts from JSON that fits \{.*\}\. |^The answer to .*? `response_schema`: /s;
  return fault.test(message) ? message.replace(fault, "").replace(/\.( The pause still stands\.)?$/, "") : message;
}

function faultOf(input) {
  if (input.classList.contains("json") && input.value) {
    try {
      JSON.parse(input.value);
    } catch {
      return "This must be JSON. Put text in double quotes.";
    }
  }
  return input.validationMessage;
}

/** Shows a message under a field, and goes to that field. Null removes the message. */
function complain(container, message) {
  const [input, old] = [container.querySelector("input, textarea"), container.querySelector(":scope > .fault")];
  old?.remove();
  input.ariaInvalid = message ? "true" : null;
  input.removeAttribute("aria-describedby");
  if (!message) return;
  const fault = el("small.fault", { role: "alert", id: randomId() });
  say(fault, message);
  container.append(fault);
  input.setAttribute("aria-describedby", fault.id);
  input.focus();
  container.scrollIntoView({ block: "nearest" });
}

function field(given, place) {
  const schema = resolve(given, place.root);
  // To leave out a field that has a default would send the default, which is not what an empty field shows.
  const hasDefault = schema.default != null;
  const blank = schema.nullable ? "null" : hasDefault && schema.type === "string" && !schema.enum ? '""' : undefined;
  const needed = (place.required || hasDefault) && blank === undefined;
  const builder = builderOf(schema, needed, place.depth);
  const { element, read } = builder(schema, { ...place, needed });
  if (builder !== group) element.dataset.path = place.path;
  return { element, read: () => read() ?? (place.required || hasDefault ? blank : undefined) };
}

function builderOf(schema, needed, depth) {
  if (schema.enum || schema.type === "boolean") return choice;
  if (schema.properties && needed && !("default" in schema) && depth < DEEPEST) return group;
  if (schema.type === "integer" || schema.type === "number") return number;
  return schema.type === "string" ? text : json;
}

function group(schema, { root, label, depth, path }) {
  const fields = Object.entries(schema.properties).map(([name, inner]) => {
    const required = schema.required?.includes(name) ?? false;
    const place = { root, required, depth: depth + 1, path: path ? `${path}.${name}` : name };
    return { name, ...field(inner, { ...place, label: inner.title ?? sentence(name) }) };
  });
  const elements = fields.map(({ element }) => element);
  const pairs = () => fields.flatMap(({ name, read }) => (read() ? `${JSON.stringify(name)}: ${read()}` : []));
  return {
    element: el("fieldset", {}, depth > 0 && el("legend", {}, label), elements),
    read: () => `{${pairs().join(", ")}}`,
  };
}

function choice(schema, place) {
  const name = randomId();
  const option = (label, value, checked) =>
    el("label", {}, el("input", { type: "radio", name, value, checked, required: place.needed }), label);
  const options = (schema.enum ?? [true, false]).map((value) => {
    const label = typeof value === "boolean" ? (value ? "Yes" : "No") : String(value);
    return option(label, JSON.stringify(value), value === schema.default);
  });
  if (!place.needed) options.push(option("Not set", "", schema.default == null));
  const legend = el("legend", {}, caption(place));
  const element = el("fieldset.field", {}, legend, el("div.choices", {}, options), help(schema));
  return { element, read: () => element.querySelector(":checked")?.value || undefined };
}

function number(schema, place) {
  const step = schema.type === "integer" ? 1 : "any";
  const input = el("input", { type: "number", step, min: schema.minimum, max: schema.maximum });
  input.value = schema.default ?? "";
  const read = () => (/^-?[1-9]\d*$/.test(input.value) ? input.value : String(input.valueAsNumber));
  return labelled(input, schema, place, read);
}

function text(schema, place) {
  const input = schema.format === "date" ? el("input", { type: "date" }) : el("textarea", { rows: 1, dir: "auto" });
  input.value = schema.default ?? "";
  input.placeholder = schema.format ?? "";
  return labelled(input, schema, place, () => JSON.stringify(input.value));
}

function json(schema, place) {
  const input = el("textarea.json", { rows: 2, spellcheck: "false" });
  const { default: given, ...shape } = schema;
  input.value = given == null ? "" : JSON.stringify(given);
  input.placeholder = `JSON, such as ${JSON.stringify(example(shape, place.root))}`;
  return labelled(input, schema, place, () => input.value);
}

function labelled(input, schema, place, read) {
  input.required = place.needed;
  const element = el("div.field", {}, el("label.field", {}, caption(place), input), help(schema));
  return { element, read: () => (input.value ? read() : undefined) };
}

const caption = ({ label, needed }) => el("span", {}, label, !needed && [" ", el("small", {}, "optional")]);
const help = (schema) => schema.description && el("small", {}, schema.description);
const sentence = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
