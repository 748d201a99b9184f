"""The manual's examples run, and its links lead somewhere. Each protocol's tests run that protocol's page."""

import re

import pytest

from tests.support.docs import ROOT, examples, run_example
from tests.support.server import Server

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("[be]*/README.md"))]


@pytest.fixture(scope="module")
def sample():
    with Server() as server:
        yield server


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("agents.md", ['"I like tea", "What do I like?"', "completed []\ncompleted ['Sum that up.']"]),
        ("approvals.md", ["refunded A123 for local:user", "refunded A123 for alice"]),
        ("workflows.md", ["Ordered 2 tea"]),
        ("background.md", ["order A123 is on its way\ncompleted"]),
        ("failures.md", ["three failed with builtins.ValueError"]),
        ("hooks.md", ["billed "]),
        ("limits.md", ["The limit `turns_per_minute`, which is 2, has been reached."]),
        ("migrating.md", ['"I like tea", "What do I like?"']),
    ],
)
def test_every_example_on_a_page_runs(sample, page, printed):
    for code, expected in zip(examples(page), printed, strict=True):
        assert expected in run_example(code, sample.url)


def test_the_readmes_conversation_goes_on_after_a_restart(serve, tmp_path):
    app, client = examples("../README.md")
    (tmp_path / "agent_app.py").write_text(app)
    for turns in (1, 2):
        with serve(cwd=tmp_path) as server:
            assert run_example(client, server.url).splitlines()[-1].count("I like tea") == turns


def test_the_example_of_a_model_runs():
    (app,) = examples("models.md")
    assert run_example(f"{app}print(host.targets[0].name)") == "assistant\n"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)$", target.read_text(encoding="utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
