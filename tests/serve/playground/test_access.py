"""Reaching the playground: signing in, prefixes, platforms, keyboards and phones."""

import httpx
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from agentfn import Host, Settings
from agentfn_serve import asgi_app
from tests.serve.playground.rig import REFUND, respond, threads
from tests.support.aws_lambda import Lambda
from tests.support.functions import FunctionsHost
from tests.support.platforms import AUTH_ENV, KEY, provisioned


def test_a_link_to_a_paused_thread_outlasts_signing_in(tab, api):
    tab.page.goto(f"{tab.url}/#thread={respond(api, REFUND)}")
    tab.sign_in("wrong")
    expect(tab.page.get_by_role("alert")).to_have_text("The API key is not known.")
    tab.sign_in(f" Bearer {KEY} ")
    tab.button("Approve").click()
    expect(tab.answers).to_contain_text("refunded A1")


def test_the_token_is_in_no_address_or_lasting_storage_and_signing_out_forgets_it(tab):
    addresses = []
    tab.page.on("request", lambda request: addresses.append(request.url))
    tab.open().ask("hello")
    assert KEY not in str([addresses, tab.page.url, tab.page.content(), tab.page.context.storage_state()])
    tab.button("Sign out").click()
    expect(tab.page.get_by_role("dialog", name="Sign in")).to_be_visible()
    assert tab.page.evaluate("() => sessionStorage.length") == 0


def test_back_does_not_undo_signing_out_and_no_draft_reaches_the_next_user(tab, gateway):
    tab.open(url=gateway).ask("hello")
    tab.message.fill("my secret")
    tab.page.evaluate("() => addEventListener('pageshow', (event) => (sessionStorage.cached = event.persisted))")
    tab.page.goto(f"{gateway}/health")
    tab.page.goto(f"{gateway}/?again")
    tab.button("Sign out").click()
    expect(tab.page.get_by_role("dialog", name="Sign in")).to_be_visible()
    with tab.page.expect_request("**/v1/models"):
        tab.page.evaluate("() => history.go(-2)")
    expect(tab.page.get_by_role("dialog", name="Sign in")).to_be_visible()
    assert tab.page.evaluate("() => sessionStorage.cached") == "true"
    tab.user = "next"
    tab.sign_in()
    expect(tab.page.get_by_role("alert")).to_contain_text("There is no such thread")
    assert "secret" not in tab.page.evaluate("() => JSON.stringify(sessionStorage)") + tab.page.content()


def test_a_draft_does_not_reach_someone_who_signs_in_after_a_token_has_expired(tab):
    tab.open().message.fill("my secret")
    tab.page.route("**/v1/threads?*", lambda route: route.fulfill(status=401, json={}), times=1)
    tab.page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")
    tab.user = "next"
    with tab.page.expect_event("load"):
        tab.sign_in()
    expect(tab.page.get_by_text("next", exact=True)).to_be_visible()
    expect(tab.message).to_have_value("")


def test_a_local_server_asks_for_no_token(tab, serve):
    tab.page.goto(serve().url)
    expect(tab.ask("track A123")).to_contain_text("order A123 is on its way")
    expect(tab.button("Sign out")).to_be_hidden()


def test_a_target_that_is_not_served_over_responses_says_so(tab, api):
    tab.open("#target=chat-only")
    expect(tab.page.get_by_role("group", name="Code").get_by_role("button")).to_have_text(["Chat Completions"])
    expect(tab.message).to_be_hidden()
    call = {"name": "mcp-only", "arguments": {"message": "hi"}}
    api.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).raise_for_status()
    tab.page.goto(f"{tab.url}/#thread={threads(api)[0]['id']}")
    expect(tab.page.get_by_role("alert")).to_contain_text("The playground speaks Responses")


@pytest.mark.parametrize("slash", ["", "/"])
def test_it_chats_and_stops_behind_a_gateway_with_a_prefix_and_no_streaming(tab, gateway, api, model, slash):
    tab.open(url=gateway + slash).send("/gate g")
    tab.button("Stop").click()
    expect(tab.turns).to_contain_text("Stopped.")
    model.gate("g").release()
    expect(tab.ask("next")).to_contain_text("heard: next")
    expect(tab.page.get_by_role("navigation")).to_have_css("width", "272px")


@pytest.mark.parametrize("platform", ["azurite", "moto"])
def test_it_approves_on_azure_and_on_a_lambda_stage(tab, model, request, platform):
    env = {**provisioned(request.getfixturevalue(platform).store_env()), **model.env, **AUTH_ENV}
    with FunctionsHost(env) if platform == "azurite" else Lambda(env, stage="prod") as instance:
        tab.open(url=instance.url).send(REFUND)
        tab.button("Approve").click()
        expect(tab.answers).to_contain_text("refunded A1")


def test_a_mounted_app_serves_the_page_with_its_own_user_header(sqlite_env):
    host = Host(settings=Settings.load({**sqlite_env, **AUTH_ENV, "AGENTFN_USER_HEADER": "X-Person"}))
    client = TestClient(Starlette(routes=[Mount("/agents", asgi_app(host))]))
    assert 'data-user-header="X-Person"' in client.get("/agents").text
    assert client.get("/agents/playground/any/main.js").headers["content-type"].startswith("text/javascript")


def test_only_its_own_files_are_served_and_only_this_versions_are_kept(server):
    page = httpx.get(server.url)
    version = page.text.partition('data-version="')[2].partition('"')[0]
    assert "immutable" in httpx.get(f"{server.url}/playground/{version}/main.js").headers["cache-control"]
    assert httpx.get(f"{server.url}/playground/older/main.js").headers["cache-control"] == "no-cache"
    for name in ("index.html", "../__init__.py", "missing.js"):
        assert httpx.get(server.url, params={"file": name}).status_code == 404
    policy = page.headers["content-security-policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy


def test_a_keyboard_alone_can_chat_and_approve(tab):
    keyboard = tab.open().page.keyboard
    expect(tab.message).to_be_focused()
    keyboard.insert_text(REFUND)
    keyboard.press("Enter")
    expect(tab.page.get_by_role("status")).to_have_text("Run refund?")
    for _ in ("Attach", "Decline", "Approve"):
        keyboard.press("Shift+Tab")
    keyboard.press("Enter")
    expect(tab.answers).to_contain_text("refunded A1")
    expect(tab.message).to_be_focused()


def test_a_phone_has_a_drawer_and_nothing_wider_than_its_screen(new_tab):
    tab = new_tab(viewport={"width": 340, "height": 640}, is_mobile=True, has_touch=True, color_scheme="dark").open()
    tab.button("Targets and threads").tap()
    tab.page.get_by_role("link", name="mirror").tap()
    expect(tab.page.get_by_role("navigation")).to_be_hidden()
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("mirror")
    wide = "w" * 200
    tab.message.fill(f"{wide}\n```\n{wide}\n```\n| a | b |\n| - | - |")
    tab.message.press("Enter")  # On a phone, that adds a line.
    tab.page.keyboard.insert_text(f"| {wide} | last |")
    tab.button("Send").tap()
    last = tab.page.get_by_role("cell", name="last")
    expect(last).not_to_be_in_viewport()
    tab.page.locator(".table").evaluate("table => table.scrollTo(table.scrollWidth, 0)")
    expect(last).to_be_in_viewport(ratio=0.9)
    assert tab.page.get_by_role("region").evaluate("region => region.scrollWidth <= region.clientWidth")
    expect(tab.page.locator("html")).to_have_css("background-color", "rgb(23, 24, 28)")
