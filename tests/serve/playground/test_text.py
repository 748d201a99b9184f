"""What becomes of text that a model or a user wrote."""

import os
import subprocess
import sys
import sysconfig

import pytest
from playwright.sync_api import expect

from tests.support.platforms import KEY

NAMES = ("Responses", "Chat Completions", "A2A", "MCP", "AG-UI", "Python", "Terminal")


def test_text_runs_no_script_and_loads_nothing(tab):
    text = (
        "<img src=x onerror=alert(1)><script>alert(1)</script> [a](javascript:alert(1)) [b](data:text/html,x) "
        "[c](/v1/me/data) ![chart](https://images.invalid/c.png) (see https://links.invalid/a_b_). https://links.invalid/c。次"
    )
    turn = tab.open("#target=mirror").ask(text)
    expect(tab.answers).to_contain_text("[b](data:text/html,x) c (/v1/me/data) Image: chart")
    expect(tab.answers).to_contain_text("<img src=x onerror=alert(1)><script>alert(1)</script>")
    expect(tab.page.get_by_role("link", name="<img src=x")).to_be_visible()
    assert turn.locator("img, script").count() == 0
    links = turn.get_by_role("link").evaluate_all("links => links.map((link) => link.href)")
    assert links == ["https://images.invalid/c.png", "https://links.invalid/a_b", "https://links.invalid/c"]


def test_a_targets_own_image_is_shown_and_its_other_files_are_links(tab):
    turn = tab.open("#target=mirror").ask("files")
    expect(turn.get_by_role("img")).to_have_attribute("alt", "dot.png")
    expect(turn.get_by_role("link", name="far.png")).to_have_attribute("href", "https://files.invalid/far.png")
    with tab.page.expect_download() as download:
        turn.get_by_role("link", name="page.html").click()
    assert download.value.path().read_text() == "<b>page</b>"


def test_a_code_block_or_a_whole_answer_is_copied_as_written(new_tab):
    tab = new_tab(permissions=["clipboard-read", "clipboard-write"]).open("#target=mirror")
    tab.ask("```py\nif a < b:\n    **c**\n```")
    tab.button("Copy").click()
    expect(tab.button("Copied")).to_be_visible()
    assert tab.page.evaluate("() => navigator.clipboard.readText()") == "if a < b:\n    **c**"
    tab.button("Copy text").click()
    expect(tab.button("Copied").last).to_be_focused()
    assert tab.page.evaluate("() => navigator.clipboard.readText()") == "```py\nif a < b:\n    **c**\n```"


@pytest.mark.parametrize("user", ['Zoë o\'Neil "$HOME" `x` \\'])
def test_every_snippet_runs_as_shown_on_this_thread_and_holds_no_token(tab, model):
    tab.open().ask("first")
    tab.button("Code").click()
    heard = ["first"]
    tab.page.keyboard.press("ArrowRight")
    expect(tab.page.get_by_role("tabpanel", name="Chat Completions")).to_be_visible()
    for name in NAMES:
        assert "heard" in run_snippet(tab, name)
        assert model.requests[-1].texts("user") == (["first"] if name == "Chat Completions" else heard) + ["Hello"]
        heard += [] if name == "Chat Completions" else ["Hello"]
    tab.button("Close").click()
    tab.page.get_by_role("link", name="first").click()
    expect(tab.turns).to_have_count(len(heard))
    assert len(heard) == 7


def test_a_workflows_snippets_meet_its_constraints_and_print_what_it_asks(tab):
    tab.open("#target=book")
    for name in NAMES[:-1]:
        tab.button("New thread").click()
        tab.button(name).click()
        assert "Welcome" in run_snippet(tab, name)
        tab.button("Close").click()
    tab.page.reload()
    tab.threads.first.click()
    expect(tab.states).to_have_text("Waiting for you")
    tab.button("Code").click()
    assert "Booked for 1" in run_snippet(tab, "MCP")


def run_snippet(tab, name):
    """What it prints. Python's runs with no package installed."""
    tab.page.get_by_role("tab", name=name).click()
    code = tab.page.get_by_role("tabpanel", name=name).locator("pre").inner_text()
    assert KEY not in code
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    program, env = (
        [sys.executable, "-S"] if name == "Python" else ["sh"],
        {**os.environ, "AGENT_TOKEN": KEY, "PATH": path},
    )
    done = subprocess.run([*program, "-c", code], input="Hello", env=env, capture_output=True, text=True)
    assert done.returncode == 0, (code, done.stderr)
    return done.stdout
