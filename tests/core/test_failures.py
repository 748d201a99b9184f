"""Seeing why a turn failed: in the log, and in the record that it keeps."""

import pytest
from agent_framework import Message, agent_middleware, chat_middleware
from agent_framework.observability import OBSERVABILITY_SETTINGS

from agentfn import AgentfnError, Text, ToolCall, ToolResult, telemetry
from tests.support import workflows
from tests.support.hosts import ALICE, stored_bytes
from tests.support.model import UPSTREAM_SECRET

FAILS_AFTER_A_TOOL = '/call look_up {"order": "A1"}\n/fail-after-tool 400'


def look_up(order: str) -> str:
    """Find an order."""
    if order != "A1":
        raise LookupError(f"no order {order}")
    return "found it"


async def failed(take, host, text, target="a", **arguments):
    """The error of a turn that fails, and the turn as its owner then reads it."""
    with pytest.raises(AgentfnError) as raised:
        await take(host, target, text, caller=ALICE, thread="t", **arguments)
    turn = raised.value.turn
    return raised.value, await host.space(ALICE).turn(turn.id) if turn.stored else None


async def test_a_tool_that_raises_is_logged_with_its_type_and_place_and_no_text(instances, take, caplog):
    await take(
        await instances.start(instances.agent(tools=[look_up])), "a", '/call look_up {"order": "B2"}', caller=ALICE
    )
    line = look_up.__code__.co_firstlineno + 3
    assert "The tool `look_up` raised an error.\nbuiltins.LookupError\n" in caplog.text
    assert f"test_failures.py:{line} in look_up" in caplog.text
    assert "B2" not in caplog.text


async def test_a_failed_turn_keeps_its_input_tool_calls_and_cause_and_is_never_history(on_each_api, take, caplog):
    host = await on_each_api.start(on_each_api.agent(tools=[look_up]))
    error, turn = await failed(take, host, FAILS_AFTER_A_TOOL)
    assert [message.text for message in turn.input] == [FAILS_AFTER_A_TOOL]
    call, result = turn.output
    assert (type(call), call.name, type(result), result.result) == (ToolCall, "look_up", ToolResult, "found it")
    assert "HTTP 400" in turn.cause
    assert turn.cause in caplog.text
    assert UPSTREAM_SECRET not in f"{error} {turn.cause} {caplog.text}"
    assert (await take(host, "a", "next", caller=ALICE, thread="t")).text == "heard: next"
    exported = [each async for each in host.space(ALICE).export() if each["id"] == turn.id]
    assert [(each["cause"], len(each["input"]), len(each["output"])) for each in exported] == [(turn.cause, 1, 2)]
    await host.space(ALICE).delete_turn(turn.id)
    assert b"found it" not in await stored_bytes(host)


@pytest.mark.parametrize("by", ["leaving", "another instance"])
async def test_a_cancelled_turn_keeps_what_it_had_said(instances, model, by):
    host, space = await instances.start(settings={"LEASE_SECONDS": 1}), (await instances.start()).space(ALICE)
    async with host.stream("a", "/tokens 5\n/gate g", caller=ALICE, thread="t") as events:
        async for event in events:
            if isinstance(event, Text):
                turn_id = (await space.thread("t")).open_turn_ids[0]
                if by == "leaving":
                    break
                await space.cancel(turn_id)
    turn = await space.turn(turn_id)
    assert (turn.status, turn.input[0].text, turn.text, turn.cause) == ("cancelled", "/tokens 5\n/gate g", "t0", None)


async def test_a_failed_workflow_keeps_its_input_and_names_the_step(instances, take):
    def log(name):
        if name == "two":
            raise KeyError("private")

    _, turn = await failed(take, await instances.workflow(lambda: workflows.three_steps(log)), "go", "w")
    assert (turn.input[0].text, turn.text) == ("go", "")
    assert "builtins.KeyError" in turn.cause
    assert "in log" in turn.cause
    assert "private" not in turn.cause


def redact(messages):
    for message in messages:
        for content in message.contents:
            content.text = content.text and content.text.replace("4111", "****")


@pytest.mark.parametrize("kind", [agent_middleware, chat_middleware])
@pytest.mark.parametrize("finishes", [True, False])
@pytest.mark.parametrize("in_full", [False, True])
async def test_what_a_guardrail_redacts_or_has_yet_to_see_is_never_stored(instances, take, kind, finishes, in_full):
    @kind
    async def guardrail(context, call_next):
        await instances.client().get_response([Message("user", ["Is this safe?"])])
        if not finishes:
            raise ValueError(f"blocked: {context.messages[-1].text}")
        redact(context.messages)
        await call_next()

    host = await instances.start(instances.agent(middleware=[guardrail]))
    with telemetry.show_causes(in_full):
        _, turn = await failed(take, host, "card 4111\n/fail 400")
    assert [message.text for message in turn.input] == ["card ****\n/fail 400"] * finishes
    assert b"4111" not in await stored_bytes(host)


async def test_an_answer_that_a_guardrail_has_not_seen_whole_is_not_kept(instances):
    @agent_middleware
    async def guardrail(context, call_next):
        await call_next()

    host = await instances.start(instances.agent(middleware=[guardrail]))
    turn = await host.stream("a", "/tokens 5\n/cut", caller=ALICE).result()
    assert (turn.status, list((await host.space(ALICE).turn(turn.id)).output)) == ("failed", [])


async def test_a_turn_that_is_not_stored_keeps_nothing_even_for_a_developer(instances):
    host = await instances.start()
    await host.run("a", "first", caller=ALICE, thread="t")
    with telemetry.show_causes(True), pytest.raises(AgentfnError, match=UPSTREAM_SECRET):
        await host.run("a", "private\n/fail 400", caller=ALICE, thread="t", store=False)
    stored = await stored_bytes(host)
    assert b"private" not in stored
    assert UPSTREAM_SECRET.encode() not in stored


async def test_a_developer_is_shown_everything_however_the_turn_runs(instances, take, caplog):
    host = await instances.start()
    with telemetry.show_causes(True):
        error, turn = await failed(take, host, "/fail 400")
    for text in (error.message, turn.cause, caplog.text):
        assert UPSTREAM_SECRET in text
    assert "Traceback" in turn.cause


async def test_sensitive_data_opens_the_log_and_nothing_else(instances, take, caplog, monkeypatch):
    monkeypatch.setattr(OBSERVABILITY_SETTINGS, "enable_sensitive_data", True)
    error, turn = await failed(take, await instances.start(), "/fail 400")
    assert UPSTREAM_SECRET in caplog.text
    assert UPSTREAM_SECRET not in f"{error} {turn.cause}"


@pytest.mark.parametrize("module", ["google_tools", "openai_helpers", "agentfn_app"])
def test_a_module_whose_name_starts_like_a_library_is_still_the_apps(module):
    with pytest.raises(ZeroDivisionError) as raised:
        exec(compile("1 / 0", f"{module}.py", "exec"), {"__name__": module})
    assert telemetry.last_place(raised.value) == (f"{module}.py", 1)


async def test_the_error_that_was_being_handled_is_logged_too_with_no_text(instances, caplog):
    def find(order: str) -> str:
        """Find an order."""
        try:
            return look_up(order)
        except LookupError:
            raise RuntimeError("It went wrong.")  # noqa: B904

    host = await instances.start(instances.agent(tools=[find]))
    await host.run("a", '/call find {"order": "B2"}', caller=ALICE)
    assert ("builtins.LookupError" in caplog.text, "B2" in caplog.text) == (True, False)


@pytest.mark.parametrize("broken", ["factory", "before_turn"])
async def test_a_developer_is_told_of_a_mistake_that_comes_before_the_turn(instances, take, broken):
    def mistake(*_):
        raise ValueError("my mistake")

    host = await instances.start(mistake if broken == "factory" else None)
    host.before_turn(mistake)
    with telemetry.show_causes(True), pytest.raises(AgentfnError, match="Cause: ValueError: my mistake"):
        await take(host, "a", "hello", caller=ALICE)


async def test_a_plain_tool_whose_next_finds_nothing_fails_like_any_other(instances, take, caplog):
    def first_order() -> str:
        """Find the first order."""
        return next(iter(()))

    host = await instances.start(instances.agent(tools=[first_order]), settings={"TURN_SECONDS": 10})
    assert "Function failed" in (await take(host, "a", "/call first_order", caller=ALICE)).text
    assert "builtins.StopIteration" in caplog.text
