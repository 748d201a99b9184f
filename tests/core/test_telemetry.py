"""What needs no OpenTelemetry provider. tests/serve/monitoring has the rest, in processes of their own."""

import asyncio
import logging

import pytest
from agent_framework.observability import OBSERVABILITY_SETTINGS

from agentfn import AgentfnError, framework_telemetry, telemetry
from agentfn.threads.claim import Repeat
from agentfn.threads.records import Head
from tests.support.hosts import ALICE

SECRET = "marzipan"


@pytest.fixture
def reports(monkeypatch):
    heard = []
    monkeypatch.setattr(telemetry, "listeners", [heard.append])
    return heard


@pytest.mark.parametrize("take", ["plain", "streamed"], indirect=True)
async def test_each_turn_is_reported_once_with_how_it_ended(instances, reports, take):
    host = await instances.start()
    turn = await take(host, "a", "hi", caller=ALICE, idempotency_key="k")
    await take(host, "a", "hi", caller=ALICE, idempotency_key="k")
    for text, arguments in [("/fail context", {}), ("hi", {"thread": "conv_" + "0" * 32})]:
        with pytest.raises(AgentfnError):
            await take(host, "a", text, caller=ALICE, **arguments)
    assert [(report.status, report.error_code) for report in reports] == [
        ("completed", None),
        ("repeated", None),
        ("failed", "context_length_exceeded"),
        ("refused", "thread_not_found"),
    ]
    assert (reports[0].turn_id, reports[0].output_tokens) == (turn.id, turn.usage.output_tokens)
    assert not any(report.cold_start for report in reports[1:])


async def test_a_write_that_loses_a_race_counts_as_a_conflict(instances, reports):
    host, rival = await instances.start(), await instances.start()
    await rival.run("a", "one", caller=ALICE, thread="t")
    write = host.table.write

    async def beaten(partition, batch):
        host.table.write = write
        await asyncio.create_task(rival.run("a", "two", caller=ALICE, thread="t"))
        return await write(partition, batch)

    host.table.write = beaten
    await host.run("a", "three", caller=ALICE, thread="t")
    assert [report.conflicts for report in reports] == [0, 0, 1]


async def test_a_listener_that_fails_does_not_fail_the_turn(instances, reports):
    telemetry.listeners.insert(0, lambda report: 1 / 0)
    assert (await (await instances.start()).run("a", "hi", caller=ALICE)).status == "completed"
    assert len(reports) == 1


async def test_the_frameworks_spans_are_off_until_something_records_them(instances, monkeypatch):
    # Both are the process's, and an earlier test may have changed them.
    monkeypatch.setattr(OBSERVABILITY_SETTINGS, "enable_instrumentation", True)
    monkeypatch.setattr(framework_telemetry, "_switched_off", False)
    await (await instances.start()).run("a", "hi", caller=ALICE)
    assert not OBSERVABILITY_SETTINGS.ENABLED
    framework_telemetry.adjust(observed=True, in_turn=lambda: None)
    assert OBSERVABILITY_SETTINGS.ENABLED


def test_a_logger_that_the_framework_makes_later_is_screened_and_the_process_keeps_its_record_factory(caplog):
    with telemetry.watch("a"):
        logging.getLogger("agent_framework.made.later").warning(f"It said: {SECRET}")
    assert ("It said" in caplog.text, SECRET in caplog.text) == (True, False)
    assert logging.getLogRecordFactory() is logging.LogRecord


def test_the_frameworks_warnings_in_a_turn_quote_no_error_and_no_reply(caplog):
    log, error = logging.getLogger("agent_framework_orchestrations._magentic"), ValueError(SECRET)
    with telemetry.watch("a"):
        log.warning(f"Invalid next speaker: {SECRET}")
        log.warning("Failed at iteration %d: %s", 3, error)
        log.warning("Cleanup failed.", exc_info=error)
        logging.getLogger("app").warning("The app's own: kept")
    log.warning("Outside a turn: kept")
    assert SECRET not in caplog.text
    for kept in ("Invalid next speaker", "iteration 3: ValueError", "(ValueError)", "own: kept", "turn: kept"):
        assert kept in caplog.text


def repeat_on_a_thread_titled(title):
    raise Repeat(None, Head(generation="g", index=("o", "k"), created=0, updated=0, title=title))


@pytest.mark.parametrize(
    ("mistake", "shown"),
    [
        (lambda: "".no_such_method, "no attribute 'no_such_method'"),
        (lambda: no_such_name, "'no_such_name' is not defined"),  # noqa: F821
        (lambda: __import__("no_such_module"), "No module named 'no_such_module'"),
        (lambda: getattr("", SECRET), "AttributeError"),
        (lambda: eval(SECRET), "NameError"),
        (lambda: int(SECRET), "ValueError"),
        (lambda: repeat_on_a_thread_titled(SECRET), "Repeat"),
    ],
)
def test_a_mistake_in_source_is_logged_with_its_text_and_any_other_error_without(caplog, mistake, shown):
    try:
        mistake()
    except Exception as error:
        telemetry.log_failure("It failed.", error)
    assert shown in caplog.text
    assert SECRET not in caplog.text
