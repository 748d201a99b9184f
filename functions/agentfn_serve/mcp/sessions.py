"""What the revisions up to 2025-11-25 need a session for: forms, and cancelling.

Nothing is stored for a session. Its id says whether the client can show forms, and keeps its request ids apart from
those of the caller's other clients. A form is a request on the call's own stream, made from the `input_required` result
that 2026-07-28 would get.
"""

import asyncio
import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from mcp_types.version import is_version_at_least
from starlette.requests import Request

from agentfn import Space
from agentfn_serve.mcp import calls, mailbox
from agentfn_serve.mcp.exchange import Exchange, Messages
from agentfn_serve.mcp.mailbox import Cancelled, Mailbox
from agentfn_serve.mcp.rpc import Json, shows_forms
from agentfn_serve.web import Service

HEADER = "mcp-session-id"
_WITH_FORMS = "forms-"
_FORM_ID = re.compile(r"([0-9a-f]{32})-[0-9a-f]{16}")
_SHARE_FOR_FORMS = 0.75
"""How much of a request's time a person may take. The rest is for the turn that their answer starts."""
_DISMISSED: Json = {"action": "cancel"}


def new_id(params: Json | None) -> str:
    """The id of the session that an `initialize` with these params opens."""
    return (_WITH_FORMS if shows_forms((params or {}).get("capabilities")) else "") + secrets.token_hex(16)


async def pass_on(service: Service, request: Request, space: Space, message: Any) -> None:
    """Give a notice to cancel, or the answer to a form, to its call. Any other notification needs nothing done."""
    if not (session := request.headers.get(HEADER)):
        return
    if message.get("method") == "notifications/cancelled" and isinstance(params := message.get("params"), dict):
        to = mailbox.address(session, params.get("requestId"))
        await mailbox.leave(service.host, space.caller, to, {"cancelled": True})
    elif message.get("method") is None and (form := _FORM_ID.fullmatch(str(message.get("id")))):
        await mailbox.leave(service.host, space.caller, form[1], {"id": form[0], "result": message.get("result")})


async def call_tool(exchange: Exchange) -> Json | Messages:
    request, call = exchange.request, exchange.call
    if not (session := request.headers.get(HEADER)):
        return await calls.call_tool(exchange)
    streams = exchange.may_stream and "aws.event" not in request.scope  # Behind Mangum, a form would never be sent.
    forms = streams and session.startswith(_WITH_FORMS) and is_version_at_least(call.version, "2025-06-18")
    with_forms = _CallWithForms(replace(exchange, call=replace(call, forms=forms)), session)
    messages = with_forms.messages()
    if isinstance(first := await anext(messages), dict):
        await messages.aclose()
        return first
    return messages


class _CallWithForms:
    """One call, with the forms that it leads to."""

    def __init__(self, exchange: Exchange, session: str) -> None:
        self._exchange = exchange
        self._mailbox = Mailbox(
            exchange.service.host, exchange.space.caller, mailbox.address(session, exchange.call.id)
        )
        self._now = asyncio.get_running_loop().time
        seconds = exchange.service.seconds(exchange.request)
        self._deadline, self._forms_end = self._now() + seconds, self._now() + seconds * _SHARE_FOR_FORMS

    async def messages(self) -> Messages:
        """The first is the result, if that needs no stream, and otherwise an empty list."""
        try:
            async with aclosing(self._uninterrupted()) as source:
                while (item := await self._mailbox.unless_cancelled(anext(source, None))) is not None:
                    yield item
        except Cancelled:
            yield []  # A cancelled request gets no response, so its stream just ends.
        finally:
            self._mailbox.close()

    async def _uninterrupted(self) -> Messages:
        exchange, state = self._exchange, None
        reply = await calls.call_tool(exchange)
        while True:
            if not isinstance(reply, dict):
                async with aclosing(reply) as stream:
                    yield []
                    async for item in stream:
                        if isinstance(item, list):
                            yield item
                        else:
                            reply = item
            assert isinstance(reply, dict)
            if reply.get("resultType") != "input_required":
                yield reply
                return
            responses = dict.fromkeys(reply["inputRequests"], _DISMISSED)
            if reply["requestState"] != state:  # A form that came back empty is not asked again.
                async with aclosing(self._ask(reply["inputRequests"], responses)) as requests:
                    yield []
                    async for request in requests:
                        yield [request]
            state = reply["requestState"]
            exchange = replace(exchange, seconds=self._deadline - self._now())
            reply = await calls.resume(exchange, state, responses)

    async def _ask(self, forms: dict[str, Json], responses: Json) -> AsyncGenerator[Json, None]:
        """Send each form in turn, and put its answer in `responses`. It stops at the first that is not answered."""
        for key, form in forms.items():
            request_id = await self._mailbox.new_request_id()
            yield {"jsonrpc": "2.0", "id": request_id, **form}
            try:
                async with asyncio.timeout_at(self._forms_end):
                    result = (await self._mailbox.answer(request_id))["result"]
            except TimeoutError:
                params = {"requestId": request_id, "reason": "The call has run out of time."}
                yield {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
                return
            if not isinstance(result, dict) or result.get("action") == "cancel":  # With no result, the client failed.
                return
            responses[key] = result
