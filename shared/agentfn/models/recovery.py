"""What to try when a provider refuses a call, and what the caller is told when nothing is left to try."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agent_framework import Content, Message

from agentfn.errors import AgentfnError, Invalid
from agentfn.models.providers.base import NEUTRAL, Provider, is_inline, is_reasoning, without
from agentfn.models.repair import Concessions, file_name, files_in
from agentfn.models.reports import Problem
from agentfn.models.window import Window, current_turn

_ABOUT_A_FILE = re.compile(
    r"image|\bfiles?\b|file_|\bpdf|\bdocuments?\b|audio|video|media.?type|mime|download|\burl\b|multi.?modal",
    re.IGNORECASE,
)
_ON_THE_WIRE = {
    "max_tokens": r"max_?(output_?|completion_)?tokens",
    "allow_multiple_tool_calls": r"parallel_tool_calls",
    "response_format": r"response_?(format|(json_?)?schema)|text\.format|output_config\.format",
    "reasoning": r"reasoning[._](effort|summary)|\beffort\b|thinking.?level|parameter\W+reasoning\W",
    "stop": r"stop_?sequences|['\"`]stop['\"`]",
    "tools": r"\btools[.\[]\d|function_?declarations|schema for function|support tool",
    "instructions": r"['\"`]instructions['\"`]",
}
"""How providers name the options that they do not call as the framework does."""
_HINTS = ("reasoning", "verbosity")
"""Many clients send these to every model. One that has no such setting answers as well as it can without."""


def quirk_for(option: str, value: object) -> str:
    """The quirk of a model that refuses this value of an option. It may take another value."""
    return without(f"{option}={value}")


def concede(
    problem: Problem,
    provider: Provider,
    messages: Sequence[Message],
    options: Mapping[str, Any],
    conceded: Concessions,
    window: Window,
) -> Concessions | None:
    """One more thing to give up, the smallest first. `None` if nothing could help."""
    refused = problem.status in (400, 404, 422) and problem.meaning is None
    # llama.cpp answers 500 when a chat template raises. An error that quotes a caller's link says nothing of the
    # service, and what is learned here would hold for every caller.
    if (refused or problem.status == 500) and not _named(problem, files_in(messages)):
        quirks = [quirk for pattern, quirk in provider.quirks if re.search(pattern, problem.said, re.I | re.S)]
        named = _options_named(problem, options)
        quirks += [quirk_for(name, options[name]) for name in named if _can_do_without(name, options[name])]
        if quirk := next((each for each in quirks if each not in conceded.quirks), None):
            return replace(conceded, quirks=conceded.quirks | {quirk})
    if _is_about_a_file(problem):
        new, earlier = _files(messages, window)
        if _named(problem, new):
            return None
        earlier = [each for each in earlier if each.uri not in conceded.files]
        suspects = _named(problem, earlier) or [each for each in earlier if not is_inline(each)] or earlier
        if suspects:
            return replace(conceded, files=conceded.files | {each.uri or "" for each in suspects})
    if not refused:
        return None
    if not conceded.no_reasoning and any(is_reasoning(each) for message in messages for each in message.contents):
        return replace(conceded, no_reasoning=True)  # As when its signature is another model's or another account's.
    history = messages[: current_turn(messages)]
    if not conceded.plain_history and any(each.type != "text" for message in history for each in message.contents):
        return replace(conceded, plain_history=True)
    return None


def callers_fault(
    problem: Problem, messages: Sequence[Message], asked: Collection[str], window: Window
) -> AgentfnError | None:
    """The refusal of an option that the caller set, or of a file that the caller has just sent."""
    refused = problem.status in (400, 404, 415, 422) and problem.meaning is None
    if refused and (named := _options_named(problem, asked)):
        return Invalid(f"The model refused this `{named[0]}`.", code="option_not_supported", param=named[0])
    new, _ = _files(messages, window)
    about_the_input = (problem.report.param or "input").startswith(("input", "messages", "url", "file"))
    if new and (_is_about_a_file(problem) or (refused and about_the_input and problem.status != 404)):
        names = " or ".join(f"`{file_name(each)}`" for each in (_named(problem, new) or new)[:5])
        return Invalid(f"The model could not take {names}.", code="unsupported_attachment", param="input")
    return None


def _can_do_without(option: str, value: object) -> bool:
    return option in _HINTS or (option in NEUTRAL and option != "store" and value == NEUTRAL[option])


def _options_named(problem: Problem, options: Collection[str]) -> list[str]:
    """Which of these options the error names. Only a caller's count, since most errors say `model` or `user`."""
    known = (name for name in options if name in NEUTRAL or name in _ON_THE_WIRE or name in ("seed", "tool_choice"))
    return [name for name in known if re.search(_ON_THE_WIRE.get(name, rf"\b{name}\b"), problem.said, re.IGNORECASE)]


def _is_about_a_file(problem: Problem) -> bool:
    """A server that fails to fetch a link may answer with the link's own status, or with 500."""
    may_be = problem.status in (400, 403, 404, 415, 422, 500) and not problem.too_long
    filtered = problem.meaning is not None and problem.meaning.code == "content_filter"
    return may_be and not filtered and bool(_ABOUT_A_FILE.search(problem.said))


def _files(messages: Sequence[Message], window: Window) -> tuple[list[Content], list[Content]]:
    """The files that the caller has just sent, and all others. Once the model has answered, it has taken them."""
    current = messages[current_turn(messages) :]
    answered = any(message.role == "assistant" for message in current)
    # A stored message that got no reply looks like part of the new input, but the caller cannot change it.
    stored = {each.uri for each in files_in(window.history)} - {each.uri for each in files_in(window.new)}
    new = [] if answered else [each for each in files_in(current) if each.uri not in stored]
    sent = {each.uri for each in new}
    return new, [each for each in files_in(messages) if each.uri not in sent]


def _named(problem: Problem, files: list[Content]) -> list[Content]:
    return [each for each in files if not is_inline(each) and (each.uri or "").partition("?")[0] in problem.said]
