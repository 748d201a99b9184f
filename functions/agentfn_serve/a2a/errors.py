"""agentfn's errors in A2A's form."""

from typing import Any

from a2a.utils import errors
from a2a.utils.error_handlers import build_error_details, build_rest_error_payload
from starlette.requests import Request
from starlette.responses import Response

from agentfn import AgentfnError, Invalid
from agentfn_serve.web import EventStream, Service, error_headers, json_response, sse

REQUEST_ID = "agentfn.a2a.id"
"""Where the scope holds a JSON-RPC request's id."""
OLD_STREAM = "agentfn.a2a.old_stream"
"""Set in the scope of a streaming JSON-RPC request in 0.3, whose client can read an error only as an event."""

_BY_CODE: dict[str, type[errors.A2AError]] = {
    "invalid_json": errors.JSONParseError,
    "not_an_object": errors.InvalidRequestError,
    "json_too_deep": errors.InvalidRequestError,
    "unsupported_attachment": errors.ContentTypeNotSupportedError,
    "no_push": errors.PushNotificationNotSupportedError,
    "task_not_cancelable": errors.TaskNotCancelableError,
    "task_not_found": errors.TaskNotFoundError,
    "turn_not_found": errors.TaskNotFoundError,
    "idempotency_key_reused": errors.InvalidParamsError,
}
_BY_STATUS: dict[int, type[errors.A2AError]] = {
    400: errors.InvalidParamsError,
    404: errors.InvalidParamsError,
    409: errors.UnsupportedOperationError,
}
# A2A has no error for these. Clients and gateways act on the HTTP status, so both bindings keep it.
_HTTP_CODES = ("target_not_found", "unknown_path", "thread_busy", "too_many_open_turns")
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    409: "ABORTED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_WORDS = {
    "`thread`": "`contextId`",
    "`turn`": "`taskId`",
    "`idempotency_key`": "`messageId`",
    "idempotency key": "`messageId`",
    "a new key": "a new one",
    "`background`": "`returnImmediately`",
    "No such thread": "`contextId` names no thread",
}


def no_push() -> Invalid:
    return Invalid("Push notifications are not supported. Subscribe to the task, or poll it.", code="no_push")


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    own = None if error.code in _HTTP_CODES else _BY_CODE.get(error.code) or _BY_STATUS.get(error.status)
    kind = own or (errors.InternalError if error.status >= 500 else errors.InvalidRequestError)
    message, path, base = wording(error), request.scope["path"], f"/a2a/{request.path_params.get('target')}"
    if path.endswith(base):
        data = build_error_details(kind(message, {"code": error.code}))
        failure = {"code": errors.JSON_RPC_ERROR_CODE_MAP[kind], "message": message, "data": data}
        body = {"jsonrpc": "2.0", "id": request.scope.get(REQUEST_ID), "error": failure}
        if own and request.scope.get(OLD_STREAM):
            return as_event(body)
        return json_response(body, 200 if own else error.status, error_headers(error))
    kind = errors.InvalidRequestError if kind is errors.JSONParseError else kind
    body = build_rest_error_payload(kind(message, {"code": error.code}))
    if own is None:
        body["error"] |= {"code": error.status, "status": _STATUS_NAMES.get(error.status, "INTERNAL")}
    elif f"{base}/v1/" in path:  # Where a 0.3 client looks.
        body |= {"type": kind.__name__, "message": message}
    return json_response(body, body["error"]["code"], error_headers(error))


def as_event(reply: Any) -> Response:
    return Response(sse(reply), media_type=EventStream.media_type)


def wording(error: AgentfnError) -> str:
    """The message, with A2A's names for things."""
    message = error.message
    for ours, theirs in _WORDS.items():
        message = message.replace(ours, theirs)
    return message


def details(error: AgentfnError) -> dict[str, Any]:
    """What tells a client whether, and when, to send a failed task's message again."""
    wait = {} if error.retry_after is None else {"retryAfter": error.retry_after}
    return {"code": error.code, "status": error.status, "toolsRan": error.tools_ran, **wait}
