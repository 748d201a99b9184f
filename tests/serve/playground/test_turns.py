"""Chatting, pausing, stopping and reopening, in a real browser."""

import base64
import json
import re

from playwright.sync_api import expect

from tests.serve.playground.app import PIXEL
from tests.serve.playground.rig import REFUND, respond, threads


def test_an_answer_streams_and_then_shows_its_tokens_and_time(tab, model):
    tab.open("#target=thinker").send("/reason Count first.\n/tokens 3\n/gate g")
    expect(tab.answers).to_have_text("t0")
    model.gate("g").release()
    expect(tab.answers).to_have_text("t0 t1 t2")
    expect(tab.turns).to_contain_text(re.compile(r"\d+ tokens in · 5 out · [\d.]+ m?s"))
    expect(tab.page.get_by_role("status")).to_have_text("t0 t1 t2")
    tab.page.get_by_text("Reasoning", exact=True).click()
    expect(tab.page.get_by_text("Count first.", exact=True)).to_be_visible()


def test_a_reopened_thread_shows_its_tool_calls_and_figures_and_goes_on(tab):
    tab.open().ask('/call track {"order": "A1"}')
    tab.page.reload()
    expect(tab.turns).to_contain_text("tokens in")
    tab.page.get_by_text("order: A1").click()
    expect(tab.page.get_by_text("order A1 is on its way", exact=True)).to_be_visible()
    expect(tab.ask("again")).to_contain_text('heard: /call track {"order": "A1"} | again')


def test_each_of_several_approvals_is_answered_by_its_own_buttons(tab, model):
    tab.open().ask(f'{REFUND}\n/call refund {{"order": "B2"}}')
    first, second = (tab.page.get_by_role("group", name="Run refund?").nth(n) for n in range(2))
    first.get_by_role("button", name="Decline").click()
    second.get_by_role("button", name="Approve").click()
    for _ in ("live", "reopened"):
        expect(tab.answers).to_contain_text("refunded B2")
        expect(tab.answers).not_to_contain_text("refunded A1")
        expect(tab.page.locator(".card .state")).to_have_text(["Declined by you", "Approved by you"])
        tab.page.reload()


def test_a_message_declines_an_approval(tab):
    tab.open().ask(REFUND)
    tab.ask("never mind")
    expect(tab.page.locator(".card .state")).to_have_text("Declined by your message")
    expect(tab.button("Approve")).to_be_hidden()


def test_a_pause_shows_its_arguments_with_no_digit_lost_and_nothing_hidden(tab, api):
    call = '/call pay {"to": "A\\u202e1", "account": 12345678901234567890}'
    tab.open("#thread=" + respond(api, call, tools=[{"type": "function", "name": "pay"}]))
    expect(tab.page.get_by_role("definition")).to_have_text(["A\\u{202e}1", "12345678901234567890"])
    tab.page.get_by_label("Result").fill("paid")
    tab.button("Submit").click()
    expect(tab.answers).to_have_text("results: paid")


def test_a_workflows_request_is_a_form_and_its_steps_are_shown(tab):
    turn = tab.open("#target=review").ask("Our shop")
    expect(turn.get_by_role("list", name="Workflow steps").get_by_role("listitem")).to_have_text(["write", "review"])
    expect(turn).to_contain_text("heard: Our shop")
    tab.page.get_by_role("radio", name="No").check()
    tab.page.get_by_label("Comment").fill('Too "short"')
    tab.button("Submit").click()
    expect(tab.answers).to_have_text('Held back. Too "short"')
    expect(tab.page.locator(".card .state")).to_have_text("Answered by you")


def test_a_typed_start_is_a_form_that_keeps_what_the_server_refused(tab):
    form = tab.open("#target=order").page.get_by_role("group", name="Start a run")
    for label, text in {"Item": "tea", "Count": "9007199254740993", "City": "Oslo", "Tags": "[1]"}.items():
        form.get_by_label(label).fill(text)
    form.get_by_role("radio", name="express").check()
    tab.button("Start").click()
    expect(form.get_by_role("alert")).to_have_text("Expected str, got int")
    expect(form.get_by_label("Tags")).to_be_focused()
    form.get_by_label("Tags").fill('["gift"]')
    form.get_by_label("Note").fill("42")
    tab.button("Start").click()
    order = {"item": "tea", "count": 2**53 + 1, "speed": "express", "ship_to": {"city": "Oslo"}, "tags": ["gift"]}
    expect(tab.answers).to_have_text(json.dumps(order | {"note": "42"}, separators=(",", ":")))


def test_attachments_reach_the_model_and_a_refused_one_comes_back(tab, model):
    tab.open().attach("clip.mp4", "video/mp4", b"frames")
    tab.send("look")
    expect(tab.page.get_by_role("alert")).to_contain_text("video/mp4")
    tab.button("Edit").click()
    expect(tab.turns).to_have_count(0)
    expect(tab.message).to_have_value("look")
    tab.button("Remove clip.mp4").click()
    tab.attach("dot.png", "image/png", base64.b64decode(PIXEL))
    tab.attach("notes.txt", "text/plain", "café".encode())
    expect(tab.ask("look").get_by_role("img")).to_have_js_property("naturalWidth", 1)
    sent = json.dumps(model.requests[-1].body, ensure_ascii=False)
    assert PIXEL in sent
    assert "café" in sent


def test_a_stopped_turn_stops_the_model_and_leaves_the_thread_usable(tab, model):
    tab.open().send("/tokens 3\n/gate g")
    expect(tab.answers).to_have_text("t0")
    tab.page.keyboard.press("Escape")
    expect(tab.turns).to_contain_text("Stopped.")
    model.gate("g").wait_abandoned()
    expect(tab.ask("next")).to_contain_text("heard: next")


def test_a_failed_turn_says_why_and_can_be_tried_again(tab):
    expect(tab.open().ask("/fail context 1\n/say Fine.").get_by_role("alert")).to_contain_text("context")
    tab.button("Try again").click()
    expect(tab.answers).to_have_text("Fine.")
    expect(tab.button("Try again")).to_be_hidden()


def test_trying_again_after_a_lost_answer_does_not_run_the_turn_twice(tab, model):
    def lose(route):
        route.fetch()
        route.abort()

    tab.page.route("**/v1/responses", lose, times=1)
    tab.page.route("**/turns?*", lambda route: route.abort())
    expect(tab.open().ask("once").get_by_role("alert")).to_contain_text("could not be reached")
    tab.button("Try again").click()
    expect(tab.answers).to_have_text("heard: once")
    assert len(model.requests) == 1


def test_a_turn_goes_on_while_another_thread_is_shown(tab, model):
    tab.open().send("/tokens 2\n/gate g")
    expect(tab.answers).to_have_text("t0")
    tab.page.get_by_role("link", name="review").click()
    expect(tab.turns).to_have_count(0)
    tab.page.go_back()
    expect(tab.answers).to_have_text("t0")
    model.gate("g").release()
    expect(tab.answers).to_have_text("t0 t1")


def test_a_background_turn_of_another_client_is_followed_and_escape_leaves_it_running(tab, api, model):
    tab.open("#thread=" + respond(api, "/tokens 2\n/gate g", background=True))
    expect(tab.answers).to_have_text("t0")
    tab.page.keyboard.press("Escape")
    model.gate("g").release()
    expect(tab.turns).to_contain_text(re.compile("/tokens 2.*t0 t1", re.DOTALL))


def test_a_target_that_stores_nothing_is_sent_the_transcript(tab, api):
    tab.open("#target=forgetful").ask("one")
    expect(tab.ask("two")).to_contain_text("heard: one | two")
    assert threads(api) == []


def test_a_long_thread_opens_at_its_end_and_loads_the_rest_on_demand(tab, api):
    thread = [respond(api, f"n{number}", "mirror") for number in range(25)][-1]
    tab.open(f"#thread={thread}")
    expect(tab.answers).to_have_count(20)
    expect(tab.answers.last).to_be_in_viewport()
    tab.button("Show earlier turns").click()
    expect(tab.answers).to_have_text([f"n{number}" for number in range(25)])
    expect(tab.answers.nth(5)).to_be_in_viewport()
    expect(tab.button("Show earlier turns")).to_be_hidden()


def test_threads_are_listed_in_pages_and_deleted_only_once_confirmed(tab, api):
    first = respond(api, "the oldest")
    for _ in range(30):
        api.post("/v1/conversations", json={"items": [{"role": "user", "content": "a note"}]})
    tab.open().button("Show more").click()
    tab.page.get_by_role("link", name="the oldest").click()
    expect(tab.answers).to_have_text("heard: the oldest")
    for choice, status in (("Cancel", 200), ("Delete", 404)):
        tab.button("Delete the oldest").click()
        tab.button(choice).click()
        expect(tab.turns).to_have_count(1 if status == 200 else 0)
        assert api.get(f"/v1/conversations/{first}").status_code == status
    tab.page.go_back()
    expect(tab.page.get_by_role("alert")).to_contain_text("There is no such thread")
