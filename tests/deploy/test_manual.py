"""The commands in the manual and in the Dockerfile, held against what they configure."""

import json
import re

import pytest

from agentfn_serve.cli import init
from tests.deploy.installs import run
from tests.deploy.stack import Stack
from tests.support.tools import ROOT


def where_it_is_told(page):
    texts = [(ROOT / "docs" / name).read_text() for name in (page, "tutorial.md")]
    return pytest.mark.parametrize("text", [*texts, init._NEXT], ids=["manual", "tutorial", "init"])


@where_it_is_told("azure.md")
def test_azd_reads_each_variable_that_the_user_is_told_to_set(text):
    told = set(re.findall(r"azd env set ([A-Z_]+)", text))
    assert "AUTHENTICATION" in told
    assert told <= set(re.findall(r"\$\{(\w+)\}", (ROOT / "infra/main.parameters.json").read_text()))


@where_it_is_told("aws.md")
def test_the_sam_command_gives_a_stack_with_a_key_and_a_model(text):
    stack = Stack(**dict(pair.split("=", 1) for pair in re.search("--parameter-overrides (.*)", text)[1].split()))
    assert not stack.refusals()
    assert all(stack.variables("Web")[name] for name in ("AGENTFN_API_KEYS", "OPENAI_MODEL", "OPENAI_API_KEY"))


def test_the_images_command_refuses_to_start_without_authentication(from_wheel, tmp_path):
    lists = dict(re.findall(r"(?m)^(ENTRYPOINT|CMD) (.*)", (ROOT / "Dockerfile").read_text()))
    [program], arguments = json.loads(lists["ENTRYPOINT"]), json.loads(lists["CMD"])
    result = run(from_wheel.with_name(program), *arguments, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "AGENTFN_API_KEYS" in result.stderr
