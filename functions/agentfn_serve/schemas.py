"""Reading the JSON Schema of a workflow's request, for whatever turns it into a form."""

from typing import Any

Schema = dict[str, Any]


def resolved(field: Schema, root: Schema) -> Schema:
    """A field's schema with `X | None` as `X` and marked `nullable`, and with a reference as what it refers to."""
    choices = [choice for choice in field.get("anyOf", ()) if choice.get("type") != "null"]
    if len(choices) == 1:
        field = {**choices[0], **without(field, "anyOf"), "nullable": True}
    if "$ref" in field:
        field = {**root.get("$defs", {}).get(field["$ref"].rpartition("/")[2], {}), **without(field, "$ref")}
    return field


def without(schema: Schema, keyword: str) -> Schema:
    return {key: value for key, value in schema.items() if key != keyword}
