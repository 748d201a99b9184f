"""JSON-RPC messages, and the envelope that tells MCP's two eras apart."""

import base64
import contextlib
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import mcp_types as types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, KNOWN_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers

from agentfn import AgentfnError

Json = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

TASKS = "io.modelcontextprotocol/tasks"
VERSIONS = list(reversed(KNOWN_PROTOCOL_VERSIONS))
_NAMED_BY = {"tools/call": "name", "tasks/get": "taskId", "tasks/update": "taskId", "tasks/cancel": "taskId"}


class RpcError(Exception):
    """`status` is the HTTP status of a response that holds only this error."""

    def __init__(self, code: int, message: str, data: Json | None = None, *, status: int = 200) -> None:
        super().__init__(message)
        self.code, self.message, self.data, self.status = code, message, data, status

    @classmethod
    def of_request(cls, error: AgentfnError) -> Self:
        code = types.INTERNAL_ERROR if error.status >= 500 else types.INVALID_REQUEST
        return cls(types.PARSE_ERROR if error.code == "invalid_json" else code, error.message, {"code": error.code})

    @classmethod
    def of_method(cls, error: AgentfnError) -> Self:
        """Clients read a 404 as a lost session or an unknown method, so only a 403 is passed on."""
        code = types.INTERNAL_ERROR if error.status >= 500 else types.INVALID_PARAMS
        return cls(code, error.message, {"code": error.code}, status=403 if error.status == 403 else 200)

    def wire(self) -> Json:
        return {"code": self.code, "message": self.message} | ({"data": self.data} if self.data else {})


@dataclass(frozen=True, slots=True)
class Call:
    """A request whose envelope is sound."""

    id: str | int
    method: str
    params: Json
    version: str
    forms: bool = False
    """The client can show a person a form."""
    tasks: bool = False

    @property
    def modern(self) -> bool:
        return self.version in MODERN_PROTOCOL_VERSIONS


def id_of(message: object) -> str | int | None:
    found = message.get("id") if isinstance(message, dict) else None
    return found if isinstance(found, str | int) and not isinstance(found, bool) else None


def read_call(message: object, headers: Headers) -> Call | None:
    """`None` for a notification or a response, neither of which is answered."""
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise _malformed('A message must be an object with `"jsonrpc": "2.0"`.')
    method, params, request_id = message.get("method"), message.get("params"), id_of(message)
    if method is None and ("result" in message or "error" in message):
        return None
    if not isinstance(method, str):
        raise _malformed("`method` must be a string.")
    if "id" not in message:
        return None
    if request_id is None:
        raise _malformed("`id` must be a string or an integer.")
    if not isinstance(params := {} if params is None else params, dict):
        raise _malformed("`params` must be an object.", types.INVALID_PARAMS)
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    version = _header(headers, "MCP-Protocol-Version") or types.DEFAULT_NEGOTIATED_VERSION
    if types.PROTOCOL_VERSION_META_KEY in meta or version in MODERN_PROTOCOL_VERSIONS:
        return _modern_call(request_id, method, params, meta, headers)
    # A client may open its handshake with a version that this server has never heard of.
    if version not in HANDSHAKE_PROTOCOL_VERSIONS and method != "initialize":
        raise _unsupported(version)
    return Call(request_id, method, params, version)


def _modern_call(request_id: str | int, method: str, params: Json, meta: Json, headers: Headers) -> Call:
    version, capabilities = meta.get(types.PROTOCOL_VERSION_META_KEY), meta.get(types.CLIENT_CAPABILITIES_META_KEY)
    if not isinstance(version, str) or not isinstance(capabilities, dict):
        raise _malformed(
            f"`params._meta` needs `{types.PROTOCOL_VERSION_META_KEY}` and `{types.CLIENT_CAPABILITIES_META_KEY}`.",
            types.INVALID_PARAMS,
        )
    _require_header(headers, "MCP-Protocol-Version", version)
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        return Call(request_id, method, params, version)
    if version not in MODERN_PROTOCOL_VERSIONS:
        raise _unsupported(version)
    _require_header(headers, "Mcp-Method", method)
    if method in _NAMED_BY and isinstance(name := params.get(_NAMED_BY[method]), str):
        _require_header(headers, "Mcp-Name", name)
    extensions = capabilities.get("extensions")
    tasks = isinstance(extensions, dict) and extensions.get(TASKS) is not None
    return Call(request_id, method, params, version, shows_forms(capabilities), tasks)


def shows_forms(capabilities: object) -> bool:
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(modes, dict) and (modes.get("form") is not None or modes.get("url") is None)


def _header(headers: Headers, name: str) -> str:
    """A header that came twice is joined, so it matches nothing."""
    return ", ".join(value.strip() for value in headers.getlist(name))


def _require_header(headers: Headers, name: str, expected: str) -> None:
    """A gateway may route or authorize on these headers, so they must say what the body says."""
    value: str | None = _header(headers, name)
    if name == "Mcp-Name" and value and value.startswith("=?base64?") and value.endswith("?="):
        encoded, value = value[9:-2], None
        with contextlib.suppress(ValueError):
            value = base64.b64decode(encoded, validate=True).decode()
    if value != expected:
        raise _malformed(f"The `{name}` header must be sent once, and match the body.", types.HEADER_MISMATCH)


def _unsupported(version: str) -> RpcError:
    data = {"supported": VERSIONS, "requested": version[:256]}
    return RpcError(types.UNSUPPORTED_PROTOCOL_VERSION, "This protocol version is not supported.", data, status=400)


def _malformed(message: str, code: int = types.INVALID_REQUEST) -> RpcError:
    return RpcError(code, message, status=400)


def parse(model: type[Model], params: object) -> Model:
    """The error names the field, and quotes no value."""
    try:
        return model.model_validate(params, by_name=False)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        field = ".".join(map(str, first["loc"][:2]))[:100] or model.__name__
        raise RpcError(types.INVALID_PARAMS, f"`{field}` is not valid: {first['msg']}.") from None


def dump(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, exclude_none=True)
