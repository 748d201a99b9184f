import sys

import pytest

from agentfn_serve.cli import COMMANDS, main

HOST = "from agentfn import Host\nhost = Host()\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working directory whose `mine.py` is imported afresh."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_explains_itself(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert COMMANDS[command] in " ".join(capsys.readouterr().out.split())


def test_with_no_command_they_are_listed(capsys):
    assert main([]) == 2
    said = capsys.readouterr().err
    assert all(command in said for command in COMMANDS)


@pytest.mark.parametrize(
    ("source", "dotenv", "arguments", "words"),
    [
        ("def f(:", "", "serve", "SyntaxError: invalid syntax (mine.py, line 1)"),
        ("\nimport nope", "", "serve", "No module named 'nope' (mine.py, line 2)"),
        ("host = 3", "", "worker", "no Host named `host`"),
        (HOST + "host.add_agent('a b', list)", "", "serve", "A target's name"),
        (HOST, "AGENTFN_STOR=x", "serve", "Did you mean AGENTFN_STORE?"),
        (HOST, 'AGENTFN_API_KEYS="abc', "worker", "Line 1 of .env"),
        (HOST, "", "serve --host 0.0.0.0", "Set AGENTFN_API_KEYS"),
        (HOST, "", "serve --port 99999", "Choose another --port"),
        (HOST, "", "worker --concurrency 0", "1 or more"),
        (HOST, "", "serve --app other:host", "There is no other.py"),
        (HOST, "", "serve --app :", "MODULE:NAME"),
        (HOST, "", "serve --app {folder}/mine.py:other", "no Host named `other`"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(folder, capsys, source, dotenv, arguments, words):
    (folder / "mine.py").write_text(source)
    (folder / ".env").write_text(dotenv)
    command, *rest = arguments.format(folder=folder).split()
    assert main([command, "--app", "mine", *rest]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
