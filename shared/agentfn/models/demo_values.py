"""Makes a value that fits a JSON Schema from a line of text, for the demo model's tool calls and JSON answers."""

import math
import re
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

# A schema may come from a caller, refer to itself, or ask for a billion items.
_MAX_VALUES = 1000
_MAX_DEPTH = 16
_MAX_LENGTH = 1000
_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "duration": "P1D",
    "email": "demo@example.com",
    "time": "00:00:00Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def fill(schema: Schema, text: str) -> object:
    """Gives each required property a word of the text, and the last one the rest. Patterns are not honoured."""
    return _Filler(schema).value(schema, text, 0)


class _Filler:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._left = _MAX_VALUES

    def value(self, node: object, text: str, depth: int) -> object:
        schema: Schema = node if isinstance(node, Mapping) else {}
        self._left -= 1
        if self._left < 0 or depth > _MAX_DEPTH:
            return None
        match schema:
            case {"$ref": str(pointer)}:
                return self.value(self._resolve(pointer), text, depth + 1)
            case {"const": constant}:
                return constant
            case {"enum": [first, *_] as choices}:
                return next((choice for choice in choices if str(choice).lower() in text.lower().split()), first)
            case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options} | {"allOf": [_, *_] as options}:
                # Null ends a schema that refers to itself.
                return None if depth > 3 and {"type": "null"} in options else self.value(options[0], text, depth + 1)
            case {"type": [first, *_]}:
                return self.value({**schema, "type": first}, text, depth + 1)
            case {"properties": dict(properties)}:
                return self._object(properties, schema.get("required"), text, depth + 1)
            case {"type": "object"}:
                return self._object({}, schema.get("required"), text, depth + 1)
            case {"type": "array"}:
                return self._array(schema, text, depth + 1)
            case {"type": "integer" | "number"}:
                return _number(schema, text)
            case {"type": "boolean"}:
                return text.lower() not in ("no", "false", "0")
            case {"type": "null"}:
                return None
            case {"format": str(name)} if name in _FORMATS:
                return _FORMATS[name]
            case {"type": "string"}:
                return text.ljust(_size(schema, "minLength", 0), ".")[: _size(schema, "maxLength", _MAX_LENGTH)]
        return text

    def _object(self, properties: Schema, required: object, text: str, depth: int) -> object:
        names = [str(name) for name in required[: self._left]] if isinstance(required, list) else []
        words = text.split(maxsplit=len(names) - 1) + [text] * len(names)
        return {name: self.value(properties.get(name), word, depth) for name, word in zip(names, words, strict=False)}

    def _array(self, schema: Schema, text: str, depth: int) -> object:
        if isinstance(fixed := schema.get("prefixItems"), list):
            return [self.value(item, text, depth) for item in fixed[: self._left]]
        count = min(_size(schema, "minItems", 1 if depth < 4 else 0), _size(schema, "maxItems", self._left))
        return [self.value(schema.get("items"), text, depth) for _ in range(count)]

    def _resolve(self, pointer: str) -> object:
        found: object = self._root
        for step in pointer.split("/")[1:]:
            found = found.get(step) if isinstance(found, Mapping) else None
        return found


def _size(schema: Schema, name: str, default: int) -> int:
    size = schema.get(name)
    return min(size, _MAX_LENGTH) if isinstance(size, int) and size >= 0 else default


def _number(schema: Schema, text: str) -> float:
    def bound(name: str, default: float) -> float:
        limit = schema.get(name)
        return limit if isinstance(limit, int | float) and abs(limit) < 1e18 else default

    found = re.search(r"-?[0-9]{1,15}(\.[0-9]+)?", text)
    whole = schema["type"] == "integer"
    step = 0.5 if whole else 0.001
    low = max(bound("minimum", -1e18), bound("exclusiveMinimum", -1e18) + step)
    high = min(bound("maximum", 1e18), bound("exclusiveMaximum", 1e18) - step)
    number = float(found[0]) if found else 1.0
    return min(max(int(number), math.ceil(low)), math.floor(high)) if whole else min(max(number, low), high)
