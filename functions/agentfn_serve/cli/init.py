"""`agentfn init`."""

import argparse
import os
import sys
from pathlib import Path
from textwrap import indent

from agentfn import SetupError
from agentfn_serve.cli.project import project_files

_AZURE = """\
azd env new agents
azd env set AUTHENTICATION keys
azd env set AGENTFN_API_KEYS web=KEY
azd env set OPENAI_MODEL MODEL
azd env set OPENAI_API_KEY OPENAI-KEY
azd up"""
_AWS = """\
uv run infra/bundle.py
sam deploy -t infra/template.yaml --stack-name agents --resolve-s3 --capabilities CAPABILITY_IAM \\
  --parameter-overrides Authentication=keys ApiKeys=web=KEY OpenAiModel=MODEL OpenAiApiKey=OPENAI-KEY"""
_NEXT = f"""\
The agents are in agent_app.py. In that folder:
  to run it here
    agentfn serve
  to deploy to Azure
{indent(_AZURE, "    ")}
  to deploy to AWS
{indent(_AWS, "    ")}
Make KEY with `openssl rand -hex 32`. agentfn's docs/azure.md and docs/aws.md have the other choices."""

# A project is unsafe, or does not deploy, unless the user's own file of this name has the lines that start like this.
_NEEDED = {
    "requirements.txt": ("--constraint", "./vendor/"),
    ".gitignore": (".env", ".agentfn", ".azure"),
    ".funcignore": (".env", ".agentfn", ".azure"),
    ".dockerignore": ("**/.env", "**/.agentfn", "**/.azure"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path, help="made if missing; no file in it is changed")


def run(arguments: argparse.Namespace) -> None:
    directory: Path = arguments.directory
    files = project_files()
    try:
        existing = {name for name, content in files.items() if not _create(directory / name, content)}
        kept = {name: found for name in sorted(existing) if (found := _read(directory / name)) != files[name]}
        # These describe and test the sample app, and are the user's to change.
        starter = {} if "agent_app.py" in kept else _starter_files()
        started = sum(_create(directory / name, content) for name, content in starter.items())
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename or directory}: {error.strerror}. Choose another DIR.") from None
    print(f"Wrote {len(files) - len(existing) + started} files in {directory}.")
    for name, found in kept.items():
        print(f"Kept {name}, which differs from agentfn's. To replace it, delete it and run this again.")
        if missing := _missing_lines(name, files[name], found):
            print(f"Add these lines to {name} before you deploy:", *missing, sep="\n  ", file=sys.stderr)
    print(_NEXT)


def _starter_files() -> dict[str, bytes]:
    folder = Path(__file__).with_name("starter")
    return {
        "README.md": (folder / "README.md.in").read_text("utf-8").format(azure=_AZURE, aws=_AWS).encode(),
        ".env.example": (folder / "env.example.in").read_bytes(),
        "test_agents.py": (folder / "test_agents.py.in").read_bytes(),
    }


def _create(path: Path, content: bytes) -> bool:
    """Whether the file is new. A link counts as a file, even a broken one."""
    if os.path.lexists(path):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
    return True


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _missing_lines(name: str, ours: bytes, theirs: bytes) -> list[str]:
    def subject(line: str) -> str:
        return line.partition("[")[0].strip().rstrip("/")

    present = set(map(subject, theirs.decode(errors="replace").splitlines()))
    needed = [line for line in ours.decode().splitlines() if line.startswith(_NEEDED.get(name, ()))]
    return [line for line in needed if subject(line) not in present]
