"""An answer's Markdown, from the server's parser to the page's elements."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.serve.playground.markdown import SAMPLES, differences, generated, shown


@pytest.fixture
def page(tab):
    expect(tab.open().message).to_be_visible()
    return tab.page


def test_it_is_what_another_commonmark_parser_makes_of_it(page):
    assert differences(page, [*SAMPLES, *map(generated, range(150))]) == []


def test_it_keeps_the_words_that_the_specification_drops(page):
    texts = {
        "| type | name |\n| - | - |\n| `int | None` | id |": "<td><code>int | None</code></td><td>id</td>",
        "a | b\n-|-\n`1 | 2 | 3": "<td>`1 | 2</td><td>3</td>",
        "> a | b\n> -|-\n> 1 | 2 | 3 | 4": "<td>1</td><td>2 | 3 | 4</td>",
        "[Note]: ünused": "<p>[Note]: ünused</p>",
        "[a]\n\n[a]: first\n[A]: second 'and title'": "<p><span>a (first)</span></p><p>[A]: second and title</p>",
        "[](https://links.invalid/a)": ">https://links.invalid/a</a>",
        '[a](https://links.invalid/a "Title")': 'title="https://links.invalid/a\nTitle"',
    }
    for html, part in zip(shown(page, list(texts)), texts.values(), strict=True):
        assert part in html


def test_long_runs_of_marks_are_shown_and_do_not_hang_the_page(page):
    runs = ("> ", "- ", "*a ", "[", "[a](", "`a``", " ", "|", "_a *b ", "x" * 200)
    assert all("end" in html for html in shown(page, [run * 2_000 + " end" for run in runs]))


def test_its_route_needs_a_caller_and_refuses_what_is_not_texts_or_too_long(server, api):
    assert httpx.post(f"{server.url}/playground/markdown", json=["a"]).status_code == 401
    statuses = [api.post("/playground/markdown", json=body).status_code for body in ({}, [1], ["a" * 200_000])]
    assert statuses == [400, 400, 413]
