"""What becomes of text that a model or a user wrote."""

import os
import re
import subprocess
import sys
import sysconfig
from html.parser import HTMLParser

import httpx
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from tests.support.platforms import KEY

NAMES = ("Responses", "Chat Completions", "A2A", "MCP", "AG-UI", "Python", "Terminal")
MARKDOWN = [
    "**a *b* c** ~~d~~ `*e*` ***f*** *g **h***",
    "snake_case_name, 2 * 3 * 4, \\*x\\*, **open",
    "**Note:** a\r\nb",
    "Code:\n\n    x = a*b*2\n\nand \\[ a*b \\]",
    "the <br> tag, <b>a</b> &amp; &copy; &#35; &nope;",
    "- a\n\t- b\n\t\t1. c\n- d",
    "3. a\n\n4. b\n   ```py\n   a\n\n   # b\n   ```",
    "> a\nlazy\n\n---\nTitle\n=====\n## Two",
    "a | b\n--|--:\n1\\|2 | `3`",
    '[a][one] <https://links.invalid/b>\n\n[one]: https://links.invalid/a "A"',
]
RENDER = """async ([text, size]) => {
    const { Markdown } = await import(`/playground/${document.documentElement.dataset.version}/markdown.js`);
    const markdown = new Markdown();
    for (let at = 0; at < text.length; at += size) markdown.append(text.slice(at, at + size));
    const growing = markdown.element.textContent;
    await markdown.finish(text);
    for (const extra of markdown.element.querySelectorAll("figcaption")) extra.remove();
    return [growing, markdown.element.innerHTML];
}"""


class Outline(HTMLParser):
    """The tags, links and words of some HTML, less the page's own wrappers and its lower headings."""

    def __init__(self, html, lowered=0):
        super().__init__()
        self.found, self.lowered = [], lowered
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        if tag not in ("div", "figure"):
            name = f"h{int(tag[1]) - self.lowered}" if re.fullmatch(r"h\d", tag) else tag
            self.found.append((name, *(value for key, value in attributes if key in ("href", "start"))))

    def handle_endtag(self, tag):
        self.found += [] if tag in ("div", "figure", "br", "hr") else ["/"]

    def handle_data(self, data):
        self.found += [data.strip("\n")] if data.strip("\n") else []


def signed_in(tab):
    expect(tab.open().message).to_be_visible()
    return tab.page


def test_markdown_is_what_a_commonmark_parser_makes_of_it_and_loses_nothing_as_it_grows(tab):
    page, parser = signed_in(tab), MarkdownIt("js-default", {"breaks": True})
    for text in MARKDOWN:
        growing, html = page.evaluate(RENDER, [text, 3])
        assert growing == text
        assert Outline(html, lowered=1).found == Outline(parser.render(text).replace("<br>", "<br/>")).found


def test_long_runs_of_marks_are_shown_and_do_not_hang_the_page(tab):
    page = signed_in(tab)
    for run in ("> ", "- ", "*a ", "[", "[a](", "`a``", " ", "|", "_a *b ", "x" * 200):
        assert "end" in page.evaluate(RENDER, [run * 2_000 + " end", 10**6])[1]


def test_the_markdown_route_needs_a_caller_and_refuses_what_is_not_texts_or_too_long(server, api):
    assert httpx.post(f"{server.url}/playground/markdown", json=["a"]).status_code == 401
    statuses = [api.post("/playground/markdown", json=body).status_code for body in ({}, [1], ["a" * 200_000])]
    assert statuses == [400, 400, 413]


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
