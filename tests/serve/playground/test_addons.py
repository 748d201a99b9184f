"""What the playground shows of add-ons, on an open server where the developer can act as anyone."""

import json
import os
import re
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from tests.serve.playground.rig import REFUND, respond
from tests.support.issuer import Issuer
from tests.support.server import Server

SAAS = "examples.saas:host"
CREDIT = '/call credit {"account": "K1", "amount": 5}'


@pytest.fixture(scope="module")
def shop(model):
    with Server("tests.serve.playground.addons_app:host", model.env) as started:
        yield started


def act_as(tab, name, url=None):
    if url:
        tab.page.goto(url)
    tab.page.get_by_label("Act as").fill(name)
    with tab.page.expect_event("load"):
        tab.button("Switch").click()
    expect(tab.message).to_be_visible()
    return tab


def test_a_manager_decides_in_an_inbox_and_the_requesters_thread_follows(new_tab, shop):
    ann = act_as(new_tab(), "ann", shop.url)
    ann.ask('/call refund {"order": "A1", "account": 12345678901234567890}')
    expect(ann.states).to_have_text("Waiting for finance")
    expect(ann.threads).to_contain_text(["Waiting"])
    notice = ann.turns.get_by_text("the request is waiting for someone to decide")
    expect(notice).to_be_visible()
    expect(ann.page.get_by_role("link", name="Inbox")).to_have_count(0)
    manager = act_as(new_tab(), "max", shop.url)
    expect(manager.page.get_by_text("No threads yet.")).to_be_visible()
    manager.page.get_by_role("link", name="Inbox 1").click()
    request = manager.page.get_by_role("group", name="Request from ann")
    expect(request).to_contain_text("12345678901234567890")
    request.get_by_label("Reason").fill("Fair enough")
    manager.button("Approve").click()
    expect(manager.states).to_have_text("Approved by max")
    expect(ann.states).to_have_text("Approved by max")
    expect(ann.page.get_by_text("Reason: Fair enough")).to_be_visible()
    expect(ann.threads).not_to_contain_text(["Waiting"])
    expect(ann.answers.last).to_contain_text("refunded A1")
    expect(ann.page.locator(".bubble")).to_have_text([re.compile("^/call refund")])
    expect(notice).to_be_hidden()
    ann.page.reload()
    expect(ann.states).to_have_text("Approved by max")
    expect(notice).to_be_hidden()
    expect(ann.answers.last).to_be_visible()


def test_an_open_inbox_keeps_itself_true_and_keeps_a_reason_that_is_being_typed(tab, shop):
    def call(user, method, route, body=None):
        headers = {"x-agentfn-user": user}
        return httpx.request(method, shop.url + route, json=body, headers=headers, timeout=60).raise_for_status().json()

    def ask(user):
        asked = call(user, "POST", "/v1/responses", {"model": "shop", "input": REFUND, "conversation": "t"})
        return re.search(r"apr_\w+", json.dumps(asked))[0]

    ask("cy")
    act_as(tab, "max", shop.url).page.get_by_role("link", name="Inbox 1").click()
    reason = tab.page.get_by_role("group", name="Request from cy").get_by_label("Reason")
    expect(tab.page.get_by_role("region", name="Inbox").locator(".page")).to_be_focused()
    reason.fill("Too la")
    first, _ = ask("di"), ask("ed")
    expect(tab.states).to_have_count(3)
    call("max", "POST", f"/v1/approvals/{first}", {"approve": False, "reason": "Elsewhere"})
    call("ed", "DELETE", "/v1/me/data")
    expect(tab.states).to_have_text(["Waiting for finance", "Declined by max", "Withdrawn"])
    expect(tab.page.get_by_role("link", name="Inbox 1")).to_be_visible()
    expect(tab.button("Approve")).to_have_count(1)
    expect(reason).to_be_focused()
    tab.page.reload()
    reason.press("End")
    reason.press_sequentially("te")
    tab.button("Decline").click()
    expect(tab.page.get_by_text("Reason: Too late")).to_be_visible()
    expect(tab.page.get_by_text("Nothing waits in finance.")).to_be_visible()


def test_colleagues_who_share_threads_are_told_apart(new_tab, model):
    with Issuer() as issuer, Server(SAAS, {**model.env, **issuer.environ}) as server:
        clerk, manager = new_tab(), new_tab()
        for tab, token in (
            (clerk, issuer.mint("clerk-7", org="acme", plan="team")),
            (manager, issuer.mint("m", org="acme", plan="team", roles=["manager"], name="Night manager")),
        ):
            tab.user = ""
            tab.page.goto(server.url)
            tab.sign_in(token)
        clerk.ask(CREDIT)
        expect(manager.page.get_by_role("navigation")).to_contain_text("Night manager")
        manager.page.get_by_role("link", name="Inbox").click()
        manager.page.get_by_role("group", name="Request from clerk-7").get_by_role("button", name="Approve").click()
        expect(clerk.states).to_have_text("Approved by Night manager")
        expect(clerk.answers.last).to_contain_text("credited 5")

        clerk.ask(REFUND)
        manager.page.goto(clerk.page.url)
        manager.button("Approve").click()
        expect(clerk.states).to_have_text(["Approved by Night manager"] * 2)
        expect(clerk.answers.last).to_contain_text("refunded A1")
        clerk.ask(REFUND)
        clerk.ask("never mind")
        expect(clerk.states.last).to_have_text("Declined by a message from clerk-7")

        clerk.message.fill("my secret")
        clerk.page.evaluate("() => dispatchEvent(new Event('unauthenticated'))")
        with clerk.page.expect_event("load"):
            clerk.sign_in(issuer.mint("colleague", org="acme"))
        clerk.threads.click()
        expect(clerk.page.get_by_text("Only the person who asked")).to_be_visible()
        expect(clerk.message).to_have_value("")


def test_the_saas_example_works_on_a_laptop(tab, model):
    with Server(SAAS, model.env) as server:
        tab.page.goto(server.url)
        tab.ask(CREDIT)
        act_as(tab, "max").page.get_by_role("link", name="Inbox 1").click()
        tab.button("Approve").click()
        expect(tab.states).to_have_text("Approved by max")
        act_as(tab, "").threads.click()
        expect(tab.answers.last).to_contain_text("credited 5 to K1 for laptop")


def test_an_approver_answers_a_workflows_request_with_its_form(new_tab, shop):
    bea = act_as(new_tab(), "bea", shop.url)
    bea.page.get_by_role("link", name="review").click()
    expect(bea.page.get_by_role("heading", level=1)).to_have_text("review")
    bea.ask("Our shop")
    bea.message.fill("hello?")
    warning = bea.page.get_by_text("This workflow takes no message until")
    expect(warning).to_be_visible()
    manager = act_as(new_tab(), "max", shop.url)
    manager.page.get_by_role("link", name="Inbox").click()
    request = manager.page.get_by_role("group", name="Request from bea")
    request.get_by_role("radio", name="No").check()
    request.get_by_label("Comment").fill("Too short")
    request.get_by_role("button", name="Submit").click()
    for each in (manager, bea):
        expect(each.states).to_have_text("Answered by max")
        expect(each.page.get_by_role("definition")).to_contain_text(["Too short"])
    expect(bea.answers.last).to_have_text("Held back. Too short")
    expect(warning).to_be_hidden()
    expect(bea.turns.get_by_text("This needs approval")).to_be_hidden()
    expect(bea.page.locator(".bubble")).to_have_text(["Our shop"])


def test_the_list_stops_marking_a_thread_that_is_not_shown_once_it_no_longer_waits(tab, shop, user):
    request = re.search(r"apr_\w+", act_as(tab, user, shop.url).ask(REFUND).inner_text())[0]
    tab.button("New thread").click()
    expect(tab.threads).to_contain_text(["Waiting"])
    httpx.delete(f"{shop.url}/v1/approvals/{request}", headers={"x-agentfn-user": user}, timeout=60).raise_for_status()
    expect(tab.threads).not_to_contain_text(["Waiting"])


def test_a_requester_can_withdraw_and_acting_as_another_hides_threads_and_drafts(tab, shop, user):
    act_as(tab, user, shop.url).page.get_by_role("link", name="review").click()
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("review")
    tab.ask("Our shop")
    expect(tab.threads).to_contain_text(["Waiting"])
    tab.button("Withdraw").click()
    expect(tab.states).to_contain_text("Withdrawn")
    expect(tab.threads).not_to_contain_text(["Waiting"])
    tab.page.get_by_role("link", name="shop agent").click()
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("shop")
    tab.message.fill("mine")
    expect(act_as(tab, "other").page.get_by_text("No threads yet.")).to_be_visible()
    expect(tab.message).to_have_value("")
    expect(act_as(tab, user).message).to_have_value("mine")


def test_usage_memory_and_schedules_are_shown_and_can_be_deleted(tab, shop, user):
    with httpx.Client(base_url=shop.url, headers={"x-agentfn-user": user}, timeout=60) as api:
        api.post("/v1/schedules", json={"model": "shop", "input": "Stretch", "cron": "0 9 * * *"}).raise_for_status()
        act_as(tab, user, shop.url).ask('/call file_memory_write {"file_name": "drink.md", "content": "<b>tea</b>"}')
        tab.page.get_by_role("link", name="Memory 1").click()
        tab.page.get_by_text("shop/memory/drink.md").click()
        expect(tab.page.get_by_text("<b>tea</b>", exact=True)).to_be_visible()
        for page, name in (("Memory", "shop/memory/drink.md"), ("Schedules", "Stretch")):
            tab.page.get_by_role("link", name=f"{page} 1").click()
            tab.button(f"Delete {name}").click()
            tab.button("Delete").click()
            expect(tab.page.get_by_text(re.compile("No (file|schedule) is left"))).to_be_visible()
            expect(tab.page.get_by_role("list", name="Pages").get_by_role("link", name=page)).to_have_count(0)
        assert api.get("/v1/me/files").json()["data"] == api.get("/v1/schedules").json()["data"] == []
        (row,) = api.get("/v1/usage").json()["data"]
    tokens = f"{row['input_tokens'] + row['output_tokens']:,}"
    tab.page.get_by_role("link", name="Usage").click()
    expect(tab.page.get_by_role("meter", name=f"Tokens today {tokens} of 5,000")).to_be_visible()
    expect(tab.page.get_by_role("img", name=f"{row['date']}: {tokens} tokens")).to_be_visible()


def test_a_tools_file_is_shown(tab, shop, user):
    expect(act_as(tab, user, shop.url).ask("/call label").get_by_role("img")).to_have_js_property("naturalWidth", 1)


def test_a_laptop_shows_a_failures_traceback_after_a_reload_and_in_another_tab(new_tab, shop, user):
    def shows_the_traceback(tab):
        tab.page.get_by_text("Cause", exact=True).click()
        expect(tab.page.get_by_text(re.compile("Traceback.*BadRequestError: Error code: 400", re.S))).to_be_visible()

    tab = act_as(new_tab(), user, shop.url)
    expect(tab.ask("/fail 400").get_by_role("alert")).to_contain_text("Cause: BadRequestError")
    shows_the_traceback(tab)
    tab.page.reload()
    shows_the_traceback(tab)
    other = act_as(new_tab(), user, shop.url)
    other.page.goto(tab.page.url)
    shows_the_traceback(other)


def test_a_caller_whom_the_app_refuses_can_act_as_another_and_no_warning_is_logged(tab, shop, user):
    tab.page.goto(shop.url)
    expect(tab.page.get_by_role("alert")).to_contain_text("no space of its own")
    act_as(tab, user)
    assert httpx.get(f"{shop.url}/v1/me/files", headers={"x-agentfn-user": user}).status_code == 200
    assert "AgentFileStore is experimental" not in shop.logs


def test_a_laptops_terminal_snippet_needs_nothing_on_the_path(tab, shop, user):
    act_as(tab, user, shop.url).button("Terminal").click()
    code = tab.page.get_by_role("tabpanel").locator("pre").inner_text()
    done = subprocess.run(code, shell=True, input="Hi", env={**os.environ, "PATH": ""}, capture_output=True, text=True)
    assert "heard" in done.stdout, done.stderr


def test_an_app_with_no_add_ons_has_no_pages_and_its_citations_are_links(tab):
    turn = tab.open("#target=thinker").ask("/cite https://sources.invalid/tea On tea\n/say Tea is good.")
    expect(turn.get_by_role("link", name="On tea")).to_have_attribute("href", "https://sources.invalid/tea")
    expect(tab.page.locator("#pages li:visible")).to_have_count(0)
    expect(tab.page.get_by_label("Act as")).to_be_hidden()


def test_threads_are_in_order_of_activity_marked_when_they_wait_and_can_be_renamed(tab, api):
    old = respond(api, "old")
    api.post(f"/v1/conversations/{old}", json={"metadata": {"team": "a"}})
    respond(api, "new", conversation="u")
    api.post("/v1/conversations", json={})
    expect(tab.open(f"#thread={old}").threads).to_have_text([re.compile("^new"), re.compile("^old")])
    tab.ask(REFUND)
    expect(tab.threads).to_have_text([re.compile("^oldWaiting"), re.compile("^newsupport")])
    tab.button("Rename old").click()
    tab.page.get_by_label("Title").fill("Order <A1>")
    tab.page.keyboard.press("Enter")
    expect(tab.threads.first).to_contain_text("Order <A1>")
    assert api.get(f"/v1/conversations/{old}").json()["metadata"] == {"team": "a", "title": "Order <A1>"}


def test_the_list_of_turns_pages_past_failures_and_leaves_out_branches(api):
    thread = respond(api, "one")
    first = api.get(f"/v1/conversations/{thread}/turns").json()["data"][0]["id"]
    api.post("/v1/responses", json={"model": "support", "input": "/fail 400", "conversation": "t"})
    respond(api, "two")
    api.post("/v1/responses", json={"model": "support", "input": "branch", "previous_response_id": first})
    found, page = [], {"next": ""}
    while page["next"] is not None:
        page = api.get(f"/v1/conversations/{thread}/turns", params={"limit": 1, "after": page["next"]}).json()
        found += [(turn["input"][0]["content"][0]["text"], turn["in_history"]) for turn in page["data"]]
    assert found == [("two", True), ("/fail 400", False), ("one", True)]
    assert api.get(f"/v1/conversations/{thread}/turns", params={"version": page["version"]}).json()["data"] == []
    assert api.get(f"/v1/conversations/{thread}/turns?after=x").status_code == 400
    assert api.get(f"/v1/conversations/{thread}/turns", headers={"x-agentfn-user": "other"}).status_code == 404
