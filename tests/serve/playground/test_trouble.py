"""When things go wrong, the page tells the truth and loses no word."""

import json
import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.serve.playground.rig import REFUND, respond, threads


def test_an_approval_that_was_given_elsewhere_shows_as_given(tab, api):
    tab.open("#thread=" + respond(api, REFUND))
    expect(tab.states).to_have_text("Waiting for you")
    tab.page.route("**/turns?*", lambda route: route.abort())  # The page has not heard by the time it sends.
    pause = api.get("/v1/conversations/t/items").json()["data"][0]["id"]
    respond(api, [{"type": "mcp_approval_response", "approval_request_id": pause, "approve": True}])
    tab.ask("thanks")
    expect(tab.states).to_have_text("Closed")
    tab.page.unroute("**/turns?*")
    expect(tab.states).to_have_text("Approved by you")
    expect(tab.answers).to_contain_text(["refunded A1", "thanks"])


@pytest.mark.parametrize("then", ["continue", "send"])
def test_an_approval_stands_when_the_model_fails_after_the_tool(tab, then):
    tab.open().ask(f"{REFUND}\n/fail-after-tool filter 1")
    tab.button("Approve").click()
    for _ in ("live", "reloaded"):
        expect(tab.page.get_by_role("alert")).to_contain_text("A tool had already run.")
        expect(tab.states).to_have_text("Approved by you")
        expect(tab.button("Decline")).to_be_hidden()
        tab.page.reload()
    tab.button("Continue").click() if then == "continue" else tab.send("well?")
    expect(tab.answers).to_contain_text("refunded A1" if then == "continue" else "well?")
    expect(tab.states).to_have_text("Approved by you")


def test_a_failed_first_turn_keeps_its_words_files_and_cause_and_names_its_thread(tab, new_tab):
    tab.open().attach("notes.txt", "text/plain", b"tea")
    tab.ask("why?\n/fail 429")
    other = new_tab().open("#" + tab.page.url.partition("#")[2])
    for each in (tab, other):
        expect(each.page.get_by_role("alert")).to_contain_text("rate")
        expect(each.threads).to_contain_text(["why?"])
        each.page.get_by_text("Cause", exact=True).click()
        expect(each.turns).to_contain_text("RateLimitError")
        each.button("Edit").click()
        expect(each.message).to_have_value("why?\n/fail 429")
        expect(each.button("Remove notes.txt")).to_be_visible()


def test_a_stream_that_breaks_or_is_stopped_keeps_its_words_over_a_reload(tab, model):
    expect(tab.open().ask("/tokens 4\n/cut").get_by_role("alert")).to_be_visible()
    tab.send("/tokens 3\n/gate g")
    expect(tab.answers.nth(1)).to_have_text("t0")
    tab.page.keyboard.press("Escape")
    for _ in ("live", "reloaded"):
        expect(tab.turns).to_contain_text([re.compile("/cut.*t0", re.S), re.compile("/gate g.*t0.*Stopped", re.S)])
        tab.page.reload()


def test_a_refused_message_outlasts_another_thread_a_retry_and_a_reload(tab):
    held = []
    tab.page.route("**/v1/responses", lambda route: held.append(route), times=1)
    tab.open().attach("clip.mp4", "video/mp4", b"frames")
    tab.send("look")
    expect(tab.turns).to_have_count(1)
    tab.page.get_by_role("link", name="review").click()
    expect(tab.turns).to_have_count(0)
    held[0].continue_()
    expect(tab.page.get_by_role("alert")).to_contain_text("A turn with support failed.")
    tab.page.reload()
    tab.page.get_by_role("link", name=re.compile("look.*Not sent")).click()
    with tab.page.expect_response("**/v1/responses"):
        tab.button("Try again").click()
    expect(tab.turns.get_by_role("alert")).to_contain_text("video/mp4")
    expect(tab.turns).to_contain_text(re.compile("clip.mp4.*look"))


def test_a_message_that_a_reload_cut_off_can_be_sent_again(tab):
    tab.page.route("**/v1/responses", lambda route: None, times=1)
    tab.open().send("important")
    expect(tab.turns).to_contain_text("Waiting for the server")
    tab.page.reload()
    expect(tab.page.get_by_role("alert")).to_contain_text("has not confirmed")
    tab.button("Try again").click()
    expect(tab.answers).to_have_text("heard: important")
    expect(tab.turns).to_have_count(1)


def test_a_message_outlasts_the_deletion_of_its_thread_and_a_target_that_stores_nothing(tab, api):
    thread = respond(api, "first")
    expect(tab.open(f"#thread={thread}").turns).to_have_count(1)
    api.delete(f"/v1/conversations/{thread}").raise_for_status()
    tab.ask("too late")
    tab.page.reload()
    expect(tab.page.get_by_role("alert")).to_contain_text("its thread has been deleted")
    tab.button("Try again").click()
    expect(tab.answers).to_have_text("heard: too late")
    tab.page.get_by_role("link", name="forgetful").click()
    expect(tab.turns).to_have_count(0)
    tab.ask("/fail 429")
    tab.page.reload()
    expect(tab.turns).to_contain_text(re.compile("/fail 429.*rate"))


def test_the_draft_of_a_thread_that_was_deleted_elsewhere_can_be_copied(tab, api):
    thread = respond(api, "first")
    tab.open(f"#thread={thread}").message.fill("a long reply")
    api.delete(f"/v1/conversations/{thread}").raise_for_status()
    tab.page.reload()
    expect(tab.page.get_by_role("alert")).to_contain_text(re.compile("no such thread.*Your draft.*a long reply"))


def test_a_double_click_on_send_is_one_turn(tab, model):
    tab.open().message.fill("/tokens 2\n/gate g")
    tab.button("Send").dblclick()
    expect(tab.answers).to_have_text("t0")
    model.gate("g").release()
    expect(tab.answers).to_have_text("t0 t1")
    assert len(model.requests) == 1


def test_a_hung_turn_says_what_it_waits_for_and_stop_lets_go_of_a_frozen_server(tab, server, model):
    tab.open().send("/tokens 2\n/gate g")
    expect(tab.turns).to_contain_text(re.compile(r"Waiting for the model · \d+ s"))
    os.killpg(server.pid, signal.SIGSTOP)
    try:
        assert "Stopping…" in tab.button("Stop").evaluate("stop => (stop.click(), document.body.innerText)")
        expect(tab.turns).to_contain_text("The server did not answer, so the page has let go.")
        expect(tab.button("Send")).to_be_visible()
    finally:
        os.killpg(server.pid, signal.SIGCONT)
    expect(tab.turns).to_contain_text("Stopped.")


@pytest.mark.parametrize("code", ["follow_timeout", "shutting_down"])
def test_a_background_turns_stream_is_resumed_where_it_broke_off(tab, api, model, code):
    thread = respond(api, "/tokens 3\n/gate g", background=True)
    turn, so_far = threads(api)[0]["open_turn_ids"][0], []
    with api.stream("GET", f"/v1/responses/{turn}?stream=true") as stream:
        for line in stream.iter_lines():
            so_far += [json.loads(line[6:])] if line.startswith("data: ") else []
            if so_far and "delta" in so_far[-1]:
                break
    number = so_far[-1]["sequence_number"]
    so_far.append({"type": "error", "sequence_number": number, "code": code, "message": "Follow it again."})
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in so_far)
    tab.page.route("**/*?stream=true", lambda route: route.fulfill(body=body), times=1)
    with tab.page.expect_response(f"**/*&starting_after={number}"):
        tab.open(f"#thread={thread}")
    expect(tab.answers).to_have_text("t0")
    expect(tab.page.get_by_role("alert")).to_have_count(0)
    model.gate("g").release()
    expect(tab.answers).to_have_text("t0 t1 t2")


def test_a_second_tab_shows_a_running_turn_and_another_browser_says_that_one_runs(tab, new_tab, model):
    tab.open().send("/tokens 2\n/gate g")
    expect(tab.answers).to_have_text("t0")
    place = "#" + tab.page.url.partition("#")[2]
    second, far = new_tab(beside=tab).open(place), new_tab().open(place)
    expect(second.turns).to_contain_text(re.compile("/tokens 2.*t0", re.S))
    expect(far.turns).to_contain_text("a turn that was sent from elsewhere")
    model.gate("g").release()
    for each in (second, far):
        expect(each.turns).to_contain_text(re.compile("/tokens 2.*t0 t1.*tokens in", re.S))
        expect(each.answers).to_have_text("t0 t1")


def test_each_thread_has_its_own_draft_which_outlasts_a_reload_and_takes_a_paste(tab, api):
    tab.open("#thread=" + respond(api, "first")).message.fill("for support")
    tab.attach("notes.txt", "text/plain", b"tea")
    expect(tab.button("Remove notes.txt")).to_be_visible()
    tab.page.get_by_role("link", name="mirror").click()
    expect(tab.message).to_have_value("")
    tab.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.page.evaluate("() => navigator.clipboard.writeText('pasted')")
    tab.page.get_by_role("heading", level=1).click()
    tab.page.keyboard.press("ControlOrMeta+v")
    expect(tab.message).to_have_value("pasted")
    tab.page.reload()
    tab.threads.click()
    expect(tab.message).to_have_value("for support")
    expect(tab.button("Remove notes.txt")).to_be_visible()


def test_a_file_too_large_to_outlast_a_reload_is_warned_of_and_never_sent_empty(tab):
    tab.open().message.fill("see this")
    tab.attach("big.txt", "text/plain", b"x" * 5_000_000)
    expect(tab.button("Remove big.txt")).to_be_visible()
    warnings = []
    tab.page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    tab.page.reload()
    tab.button("Send").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("big.txt was too large")
    expect(tab.message).to_have_value("see this")
    assert warnings == ["beforeunload"]


def test_a_csv_from_windows_is_sent_as_text_and_a_bad_one_is_named(tab, model):
    excel = "application/vnd.ms-excel"
    tab.open().attach("empty.csv", excel, b"")
    expect(tab.page.get_by_role("alert")).to_have_text("empty.csv is empty.")
    tab.attach("old.csv", excel, "café".encode("cp1252"))
    expect(tab.page.get_by_role("alert")).to_contain_text("old.csv is not UTF-8")
    tab.attach("Sales.CSV", excel, b"a,b\r\n1,2")
    tab.ask("Sum this")
    assert "a,b\r\n1,2" in model.requests[-1].texts("user")[0]
    expect(tab.threads.locator("> span")).to_have_text(["Sum this"])


def test_a_form_names_each_fault_at_its_field_and_sends_what_it_shows(tab):
    form = tab.open("#target=book").page.get_by_role("group", name="Start a run")
    tab.button("Start").click()
    expect(form.get_by_role("alert")).to_have_count(2)
    for label, text in {"Guests": "4", "Code": "short", "Greeting": "", "Nights": ""}.items():
        form.get_by_label(label).fill(text)
    form.get_by_role("radio", name="Not set").check()
    tab.button("Start").click()
    expect(form.get_by_label("Code")).to_have_accessible_description("Expected str of length >= 6")
    expect(form.get_by_role("alert")).to_be_in_viewport()
    form.get_by_label("Code").fill("longer")
    tab.button("Start").click()
    sent = '{"guests":4,"code":"longer","greeting":"","nights":null,"speed":null}'
    expect(tab.page.get_by_role("group", name="needs an answer")).to_contain_text(sent)


def test_a_rejected_answer_and_a_message_under_a_form_say_what_will_happen(tab, api):
    tab.open("#thread=" + respond(api, '{"guests": 2, "code": "abcdef"}', "book"))
    tab.page.get_by_label("Euros").fill("-5")
    tab.message.fill("hello")
    expect(tab.page.get_by_text("A message drops the request above")).to_be_visible()
    tab.button("Submit").click()
    for _ in ("live", "reloaded"):
        expect(tab.page.get_by_text("its first answer is final")).to_be_visible()
        expect(tab.page.get_by_label("Euros")).to_have_value("-5")
        tab.page.reload()
    tab.button("Start").wait_for()


def test_a_failed_delete_is_in_view_and_a_thread_whose_agent_is_gone_says_so(tab, api):
    def without_support(route):
        models = route.fetch().json()
        route.fulfill(json={**models, "data": [each for each in models.get("data", ()) if each["id"] != "support"]})

    tab.open("#thread=" + respond(api, "hello"))
    expect(tab.answers).to_have_text("heard: hello")
    tab.page.route("**/v1/models", without_support)
    tab.page.reload()
    expect(tab.page.get_by_text("is no longer in this app")).to_be_in_viewport()
    tab.page.route("**/v1/conversations/*", lambda route: route.fulfill(status=503))
    tab.button("Delete hello").click()
    tab.button("Delete").click()
    expect(tab.page.get_by_role("alert").filter(has_text="was not deleted")).to_be_in_viewport(ratio=1)


def test_a_long_answers_last_line_is_in_view_when_its_thread_opens(tab, api):
    tab.open(
        "#thread=" + respond(api, "".join(f"## Part {n}\n\n- a\n- b\n\n" for n in range(40)) + "The end", "mirror")
    )
    expect(tab.answers.get_by_text("The end", exact=True)).to_be_in_viewport(ratio=1)
    expect(tab.turns.locator("footer")).to_be_in_viewport(ratio=1)
