"""A request's items as messages and answers."""

import asyncio
import contextlib
import itertools
from typing import Any

import msgspec
from agent_framework import Message
from msgspec import Struct, field

from agentfn import Invalid, NotFound, Space, TooLarge, attached_reasoning, digest, limits, locate_item, paused_turn
from agentfn_serve.openai_wire.contents import function_call, function_result, read_contents, read_role
from agentfn_serve.openai_wire.fields import parse, required, unsupported, word
from agentfn_serve.responses.listing import no_such_item, stored_items
from agentfn_serve.responses.packing import unpacked
from agentfn_serve.stopped import STOPPED

_READS_AT_ONCE = 16


class _Item(Struct, omit_defaults=True):
    type: str | None = None
    id: str | None = None
    role: str | None = None
    content: str | list[Any] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | dict[str, Any] | None = None
    output: Any = None
    error: Any = None
    approval_request_id: str | None = None
    approve: bool | None = None
    reason: str | None = None
    encrypted_content: str | None = None
    phase: str | None = None

    @property
    def kind(self) -> str:
        return word(self.type) or ("item_reference" if self.id and not (self.role or self.content) else "message")


class Input(Struct):
    messages: list[Message] = field(default_factory=list)
    answers: dict[str, Any] = field(default_factory=dict)


async def read_input(space: Space, given: str | list[Any] | None, param: str, *, answering: bool = True) -> Input:
    return to_input(await read_items(space, given, param), answering=answering)


async def read_items(space: Space, given: str | list[Any] | None, param: str) -> dict[str, _Item]:
    """The items by their place in the request, with references and compactions replaced by what they stand for."""
    if isinstance(given, str):
        return {param: _Item(role="user", content=given)} if given else {}
    if given and len(given) > limits.INPUT_MESSAGES:
        raise Invalid(f"`{param}` is past the limit of {limits.INPUT_MESSAGES:,} items.", param=param)
    found = {f"{param}[{index}]": value for index, value in enumerate(given or ()) if value is not None}
    items = {at: parse(value, _Item, at) for at, value in unpacked(found).items()}
    if references := {at: required(item.id, f"{at}.id") for at, item in items.items() if item.kind == "item_reference"}:
        items |= await _referenced(space, references)
    return await _with_reasons(space, items)


async def _with_reasons(space: Space, items: dict[str, _Item]) -> dict[str, _Item]:
    """The Vercel AI SDK follows a refusal with its reason, as the result of a call whose id the SDK made up."""
    pairs = [
        (refusal, at)
        for (_, refusal), (at, item) in itertools.pairwise(items.items())
        if refusal.approve is False and item.kind == "function_call_output" and not paused_turn(item.call_id or "")
    ]
    if not pairs:
        return items
    real = {item.call_id for item in items.values() if item.kind == "function_call"}
    with contextlib.suppress(NotFound, Invalid):
        asker = await space.turn(paused_turn(pairs[-1][0].approval_request_id or "") or "")
        real |= {pause.id for pause in asker.pauses}
    for refusal, at in pairs:
        if items[at].call_id not in real and isinstance(reason := items[at].output, str):
            refusal.reason = refusal.reason or reason
            del items[at]
    return items


def to_input(items: dict[str, _Item], *, answering: bool) -> Input:
    """With `answering`, the approval responses after the last output are answers. Any others are only history."""
    outputs = [index for index, item in enumerate(items.values()) if _is_output(item)]
    input = Input()
    for index, (at, item) in enumerate(items.items()):
        if answering and item.kind == "mcp_approval_response" and (not outputs or index > outputs[-1]):
            _answer(input.answers, item, at)
        else:
            _add(input.messages, item, at)
    return input


def _is_output(item: _Item) -> bool:
    return item.kind in ("function_call", "mcp_call") or word(item.role) == "assistant"


def _answer(answers: dict[str, Any], item: _Item, at: str) -> None:
    pause = required(item.approval_request_id, param := f"{at}.approval_request_id")
    approve = required(item.approve, f"{at}.approve")
    if paused_turn(pause) is None:
        raise Invalid(f"`{param}` is not the id of an approval request.", code="unknown_pause", param=param)
    more = {name: value for name, value in (("reason", item.reason), ("arguments", item.arguments)) if value}
    answer = {"approved": approve, **more} if more else approve
    if answers.setdefault(pause, answer) != answer:
        raise Invalid(f"`{pause}` has two different answers.", code="invalid_answer", param=f"{at}.approve")


def _add(messages: list[Message], item: _Item, at: str) -> None:
    match item.kind:
        case "message":
            role = read_role(item.role, at)
            if contents := read_contents(required(item.content, f"{at}.content"), f"{at}.content"):
                if role == "assistant" and item.phase in ("commentary", "final_answer"):
                    contents[-1].additional_properties["phase"] = item.phase
                messages.append(Message(role, contents))
        case "function_call":
            _add_call(messages, limits.check_id(item.call_id, f"{at}.call_id"), item, at)
        case "function_call_output":
            call_id = limits.check_id(item.call_id, f"{at}.call_id")
            messages.append(function_result(call_id, item.output, f"{at}.output"))
        case "mcp_call":
            call_id = f"call_{digest(item.id or at)[:24]}"  # Models limit a call's id to 40 characters.
            _add_call(messages, call_id, item, at)
            result = item.error or (STOPPED if item.output is None else item.output)
            messages.append(function_result(call_id, result, f"{at}.output"))
        case "mcp_approval_request":
            if paused_turn(pause := required(item.id, f"{at}.id")):
                _add_call(messages, pause, item, at)
        case "mcp_approval_response":
            if paused_turn(pause := required(item.approval_request_id, f"{at}.approval_request_id")):
                messages.append(function_result(pause, required(item.approve, f"{at}.approve"), at))
        case "reasoning" if attached := attached_reasoning(item.encrypted_content):
            messages.append(Message("assistant", attached))
        case "reasoning" | "mcp_list_tools":
            pass  # A summary for people: no model takes it back.
        case kind:
            raise unsupported(f"{at}.type", f"There is no input item of type `{kind[:64]}`.")


def _add_call(messages: list[Message], call_id: str, item: _Item, at: str) -> None:
    call = function_call(call_id, limits.check_id(item.name, f"{at}.name"), item.arguments)
    messages.append(Message("assistant", [call]))


async def _referenced(space: Space, references: dict[str, str]) -> dict[str, _Item]:
    """The caller's stored items. They count towards the size of a request, as if they had been sent."""
    wanted: dict[str, list[str]] = {}
    for at, id in references.items():
        if (place := locate_item(id)) is None:
            raise no_such_item(f"{at}.id")
        wanted.setdefault(place[0], []).append(at)
    turns, items, size = list(wanted), dict[str, _Item](), 0
    for start in range(0, len(turns), _READS_AT_ONCE):
        some = turns[start : start + _READS_AT_ONCE]
        read = await asyncio.gather(*(stored_items(space, turn) for turn in some))
        for turn, stored in zip(some, read, strict=True):
            for at in wanted[turn]:
                if references[at] not in stored:
                    raise no_such_item(f"{at}.id")
                encoded = msgspec.json.encode(stored[references[at]])
                if (size := size + len(encoded)) > limits.REQUEST_BYTES:
                    limit = limits.REQUEST_BYTES // 2**20
                    raise TooLarge(f"The referenced items are past the limit of {limit} MB a request.", param=at)
                items[at] = msgspec.json.decode(encoded, type=_Item)
    return items
