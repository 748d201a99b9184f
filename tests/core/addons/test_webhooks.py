"""Webhooks, as a receiver that uses the OpenAI SDK sees them."""

import asyncio
import contextlib
import logging
import time
from datetime import timedelta

import pytest
from agent_framework import tool

from agentfn import AgentfnError, Approval, Caller, Clock, Host, SetupError, Unavailable
from agentfn.addons.webhooks import sender
from agentfn.testing import run_queued
from agentfn.threads import rewrite
from tests.support.hosts import ALICE, eventually, working
from tests.support.process import free_port
from tests.support.receiver import SECRET, Receiver
from tests.support.rows import outbox_rows


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made


async def start(instances, url, *, ahead=0, target=None, **arguments):
    refund = tool(lambda: "refunded", name="refund", approval_mode="always_require")
    clock = Clock(lambda: time.time() + ahead)
    host_arguments = {"clock": clock, "inboxes": (lambda _: []) if target else None}
    host = await instances.start(instances.agent(tools=[refund]), host_arguments=host_arguments, **(target or {}))
    host.add_webhook(url, secret=SECRET, **arguments)
    return host


async def drained(host):
    async def is_empty():
        return not await outbox_rows(host)

    async with working(host):
        await eventually(is_empty)


def kinds(receiver):
    return [event["type"] for event in receiver.events]


async def test_an_event_names_the_turn_and_holds_no_content(instances, receiver, take):
    host = await start(instances, receiver.url)
    turn = await take(host, "a", "marzipan", caller=Caller("alice", "carol"), thread="marzipan")
    await drained(host)
    (event,) = receiver.events
    assert (event["type"], event["object"], event["created_at"]) == ("response.completed", "event", int(turn.ended_at))
    assert event["data"] == {"id": turn.id, "thread": turn.thread_id, "target": "a", "owner": "alice", "user": "carol"}


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize(("text", "kind"), [("hi", "completed"), ("/fail 400", "failed"), ("/length", "incomplete")])
async def test_each_ending_has_its_event_whether_or_not_the_turn_is_stored(instances, receiver, text, kind, store):
    host = await start(instances, receiver.url)
    with contextlib.suppress(AgentfnError):
        await host.run("a", text, caller=ALICE, store=store)
    await run_queued(host)
    assert kinds(receiver) == [f"response.{kind}"]


async def test_a_webhook_gets_only_the_events_that_it_asked_for(instances, receiver):
    host = await start(instances, receiver.url, events=[" Response.Cancelled"])
    await host.run("a", "hi", caller=ALICE)
    await host.space(ALICE).cancel((await host.run("a", "hi", caller=ALICE, background=True)).id)
    await run_queued(host)
    assert kinds(receiver) == ["response.cancelled"]


@pytest.mark.parametrize("then", ["nothing", "delete the turn", "delete the thread"])
async def test_a_paused_turn_that_is_cancelled_says_so_once(instances, receiver, then):
    host = await start(instances, receiver.url)
    paused, space = await host.run("a", "/call refund", caller=ALICE), host.space(ALICE)
    await run_queued(host)
    for _ in range(2):
        await space.cancel(paused.id)
    if then != "nothing":
        await (space.delete_turn(paused.id) if then == "delete the turn" else space.delete_thread(paused.thread_id))
    await run_queued(host)
    assert kinds(receiver) == ["approval.requested", "response.completed", "response.cancelled"]
    assert (receiver.events[-1]["data"]["id"], await outbox_rows(host)) == (paused.id, [])


@pytest.mark.parametrize("stored", [True, False])
async def test_a_cancel_that_is_cut_short_is_told_only_if_it_was_stored(instances, receiver, monkeypatch, stored):
    host, dismiss = await start(instances, receiver.url, events=["response.cancelled"]), rewrite.dismiss
    paused = await host.run("a", "/call refund", caller=ALICE)

    async def cut_short(*arguments):
        await run_queued(host)  # A worker that comes now must leave the event for later.
        if stored:
            await dismiss(*arguments)
        raise Unavailable("The store is away.")

    monkeypatch.setattr(rewrite, "dismiss", cut_short)
    with pytest.raises(Unavailable):
        await host.space(ALICE).cancel(paused.id)
    later = await start(instances, receiver.url, ahead=200)
    await later.maintain()
    await run_queued(later)
    assert (kinds(receiver), await outbox_rows(later)) == (["response.cancelled"] * stored, [])


async def test_a_pause_that_expires_is_decided_and_cancelled(instances, receiver, take):
    rule = {"approvals": {"refund": Approval(expires=timedelta(minutes=2))}}
    host, later = [await start(instances, receiver.url, ahead=ahead, target=rule) for ahead in (0, 121)]
    paused = await take(host, "a", "/call refund", caller=Caller("alice", "ann"))
    await drained(host)
    for _ in range(2):
        await later.maintain()
        await run_queued(later)
    assert kinds(receiver) == ["approval.requested", "response.completed", "approval.decided", "response.cancelled"]
    decided, cancelled = (event["data"] for event in receiver.events[2:])
    assert (decided["id"], decided["status"]) == (paused.pauses[0].id, "expired")
    assert (cancelled["id"], cancelled["owner"], cancelled["user"]) == (paused.id, "alice", "ann")


async def test_deleting_a_thread_announces_that_its_request_is_withdrawn_even_if_its_name_is_used_again(
    instances, receiver
):
    rule = {"approvals": {"refund": Approval(inbox="finance")}}
    host = await start(instances, receiver.url, target=rule, events=["approval.decided"])
    [id] = (await host.run("a", "/call refund", caller=ALICE, thread="t")).approval_ids
    await host.space(ALICE).delete_thread("t")
    await host.run("a", "hello", caller=ALICE, thread="t")
    await drained(host)
    [data] = (event["data"] for event in receiver.events)
    assert (data["id"], data["status"], data["target"]) == (id, "withdrawn", "a")


async def test_a_turn_that_is_deleted_before_its_event_is_sent_still_says_how_it_ended(instances, receiver):
    host = await start(instances, receiver.url)
    await host.space(ALICE).delete_turn((await host.run("a", "/length", caller=ALICE)).id)
    await run_queued(host)
    assert kinds(receiver) == ["response.incomplete"]


@pytest.mark.parametrize(
    ("answer", "text", "status"),
    [
        (True, None, "approved"),
        (False, None, "declined"),
        (None, "never mind", "declined"),
        (True, "/fail 400", "approved"),
    ],
    ids=["approved", "declined", "passed over", "approved in a turn that fails"],
)
async def test_a_callers_own_approval_is_requested_and_decided(instances, receiver, take, answer, text, status):
    host = await start(instances, receiver.url, events=["approval.requested", "approval.decided"])
    paused = await take(host, "a", "/call refund", caller=ALICE, thread="t")
    await drained(host)
    asked = paused.pauses[0].id
    with contextlib.suppress(AgentfnError):
        await take(host, "a", text, caller=ALICE, thread="t", answers={} if answer is None else {asked: answer})
    await drained(host)
    requested, decided = receiver.events
    assert (requested["type"], requested["data"]["id"]) == ("approval.requested", asked)
    assert (decided["type"], decided["data"]["id"], decided["data"]["status"]) == ("approval.decided", asked, status)


async def test_an_answer_that_waits_in_line_and_then_fails_is_announced_unless_another_came_first(instances, receiver):
    host = await start(instances, receiver.url, events=["approval.decided", "response.failed"])
    asked = (await host.run("a", "/call refund", caller=ALICE, thread="t")).pauses[0].id
    queued = {"caller": ALICE, "thread": "t", "background": True}
    ahead = await host.run("a", "hold the line", **queued)
    for answer in (True, False):
        await host.run("a", "/fail 400", **queued, answers={asked: answer})
    await host.space(ALICE).cancel(ahead.id)
    await drained(host)
    decided = [event["data"] for event in receiver.events if event["type"] == "approval.decided"]
    assert [(each["id"], each["status"]) for each in decided] == [(asked, "approved")]
    assert kinds(receiver).count("response.failed") == 2


async def test_a_refusal_by_a_new_message_is_announced_even_if_the_turn_that_asked_has_gone(instances, receiver):
    host = await start(instances, receiver.url, events=["approval.decided"])
    paused = await host.run("a", "/call refund", caller=ALICE, thread="t")
    await host.run("a", "never mind", caller=ALICE, thread="t")
    await host.space(ALICE).delete_turn(paused.id)
    await run_queued(host)
    assert [event["data"]["id"] for event in receiver.events] == [paused.pauses[0].id]


async def test_an_add_on_sends_an_event_of_its_own_from_a_follow_up(instances, receiver):
    host = await start(instances, receiver.url, events=["approval.decided"])
    host.add_follow_up(
        "add-on", lambda done: host.webhooks.send(done, "approval.decided", {"id": "x", "status": "expired"})
    )
    turn = await host.run("a", "hi", caller=ALICE)
    await drained(host)
    (event,) = receiver.events
    assert (event["data"]["id"], event["data"]["status"], event["data"]["thread"]) == ("x", "expired", turn.thread_id)


async def test_a_receiver_that_was_down_gets_the_events_even_if_the_thread_has_gone(instances, caplog):
    caplog.set_level(logging.DEBUG)
    port = free_port()
    host = await start(instances, f"http://127.0.0.1:{port}/path-secret")
    paused = await host.run("a", "/call refund", caller=ALICE)
    await run_queued(host)
    await host.space(ALICE).delete_thread(paused.thread_id)
    with Receiver(port) as receiver:
        await drained(host)
    assert kinds(receiver) == ["approval.requested", "response.completed"]
    assert "127.0.0.1 could not be reached" in caplog.text
    assert "path-secret" not in caplog.text


async def test_a_redirect_is_not_followed_and_all_tries_have_one_id(instances, receiver):
    host = await start(instances, receiver.url)
    receiver.status, receiver.headers = 307, [("location", f"{receiver.url}/elsewhere")]
    await host.run("a", "hi", caller=ALICE)
    await run_queued(host)
    receiver.status = 200
    await drained(host)
    assert len(receiver.events) >= 2
    assert len({(post.path, post.headers["webhook-id"], post.body) for post in receiver.posts}) == 1


async def test_tries_go_on_for_a_day_and_then_end(instances, receiver):
    receiver.status = 500
    await (await start(instances, receiver.url)).run("a", "hi", caller=ALICE)
    for tries, (hours, left) in enumerate([(23, 1), (24.1, 0)], 1):
        later = await start(instances, receiver.url, ahead=hours * 3600)
        await later.maintain()
        await run_queued(later)
        assert (len(receiver.posts), len(await outbox_rows(later))) == (tries, left)


async def test_a_slow_receiver_holds_up_no_turn_and_no_other_receiver(instances, receiver):
    with Receiver() as slow:
        slow.open.clear()
        host = await start(instances, slow.url)
        host.add_webhook(receiver.url, secret=SECRET)
        worker = asyncio.create_task(host.worker(concurrency=16))
        for _ in range(20):  # More than the worker has slots.
            turn = await host.run("a", "hi", caller=ALICE, background=True)
        assert (await host.space(ALICE).follow(turn.id).result()).status == "completed"
        await asyncio.to_thread(receiver.wait, 20)
        assert len(slow.posts) == 8  # None of them has timed out yet.
        slow.open.set()
        await drained(host)
        worker.cancel()
        await asyncio.wait([worker])
        assert len(receiver.events) == len({event["id"] for event in slow.events}) == 20


async def test_a_receiver_that_never_answers_is_given_up_on_and_tried_again(instances, receiver, monkeypatch, caplog):
    monkeypatch.setattr(sender, "_SECONDS", 0.2)
    host = await start(instances, receiver.url)
    receiver.open.clear()
    await host.run("a", "hi", caller=ALICE)
    await run_queued(host)
    assert "gave no answer" in caplog.text
    assert len(await outbox_rows(host)) == 1


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"url": "http://example.com/hook"}, "`url` must use https"),
        ({"url": "http://localhost.example.com/"}, "`url` must use https"),
        ({"url": "https://user:password@example.com/"}, "`url` must have no user name"),
        ({"url": "example.com/hook"}, "`url` must be an address"),
        ({"url": None}, "`url` must be an address"),
        ({"url": "https://example.com/first"}, "same `url`"),
        ({"secret": "whsec_c2hvcnQ="}, "`secret` must be"),
        ({"secret": SECRET.removeprefix("whsec_")}, "`secret` must be"),
        ({"secret": None}, "`secret` must be"),
        ({"events": ["response.done"]}, "`events` has `response.done`"),
        ({"events": []}, "`events` is empty"),
    ],
)
def test_a_bad_webhook_stops_the_start_by_name(wrong, said):
    host = Host()
    host.add_webhook("https://example.com/first", secret=SECRET)
    with pytest.raises(SetupError, match=said):
        host.add_webhook(**{"url": "https://example.com/hook", "secret": SECRET, **wrong})
