// Reading the JSON Schemas that workflows give.

const FORMATS = {
  date: "2030-01-31",
  time: "09:00:00",
  "date-time": "2030-01-31T09:00:00Z",
  duration: "PT1H",
  decimal: "1.5",
  uuid: "00000000-0000-4000-8000-000000000000",
  email: "name@example.com",
  uri: "https://example.com/",
};

/** The schema with its reference followed, and with `X | None` as X and `nullable`. */
export function resolve(schema, root) {
  const { $ref, ...own } = schema;
  const whole = { ...($ref && root.$defs?.[$ref.split("/").pop()]), ...own };
  const { anyOf, ...rest } = whole;
  const others = anyOf?.filter((choice) => choice.type !== "null");
  if (others?.length !== 1) return whole;
  return { ...resolve(others[0], root), ...rest, nullable: anyOf.length > 1 };
}

/** A value of the right shape, to start from. */
export function example(given, root = given, depth = 0) {
  const schema = resolve(given, root);
  if ("default" in schema) return schema.default;
  if (schema.examples?.length) return schema.examples[0];
  if ("const" in schema) return schema.const;
  if (schema.enum) return schema.enum[0];
  if (depth > 4) return null; // A type may hold itself.
  const inner = (part) => example(part, root, depth + 1);
  if (schema.anyOf) return inner(schema.anyOf[0]);
  if (schema.type === "array") {
    const count = Math.min(schema.minItems || (schema.items ? 1 : 0), schema.maxItems ?? 100);
    return (schema.prefixItems ?? Array(count).fill(schema.items || {})).map(inner);
  }
  if (schema.type === "object") {
    return Object.fromEntries(Object.entries(schema.properties ?? {}).map(([name, part]) => [name, inner(part)]));
  }
  if (schema.type === "integer" || schema.type === "number") return exampleNumber(schema);
  if (schema.type === "boolean") return true;
  return FORMATS[schema.format] ?? "text".padEnd(schema.minLength ?? 0, "x").slice(0, schema.maxLength);
}

function exampleNumber({ minimum, maximum, exclusiveMinimum, exclusiveMaximum, multipleOf }) {
  const [low, high] = [minimum ?? exclusiveMinimum ?? -Infinity, maximum ?? exclusiveMaximum ?? Infinity];
  const step = multipleOf ?? 1;
  const fits = (value) => value >= low && value <= high && value !== exclusiveMinimum && value !== exclusiveMaximum;
  const near = [1, Math.ceil(low / step), Math.floor(low / step) + 1, Math.ceil(high / step) - 1];
  return near.map((times) => times * step).find((value) => Number.isFinite(value) && fits(value)) ?? (low + high) / 2;
}
