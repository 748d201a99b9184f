import re
from pathlib import Path

import pytest

import agentfn
from agentfn import Caller, Settings

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["identity.md", "reference.md"])
def test_the_sample_settings_authenticate(gate, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = [block for block in blocks(page, "sh") if block.startswith("AGENTFN_")]
    assert samples
    for sample in samples:
        (tmp_path / ".env").write_text(sample)
        assert not gate(Settings.load().environ, local=True).authenticator.open


async def test_the_sample_authenticate_function_reads_the_session(gate, monkeypatch):
    monkeypatch.setattr(agentfn, "Host", dict, raising=False)
    names = {}
    exec(blocks("identity.md", "python")[0], names)
    caller = await gate(custom=names["host"]["authenticate"])(session={"person": {"id": "7", "team": "red"}})
    assert (caller, names["host"]["isolate"](caller)) == (Caller("7"), "red")
