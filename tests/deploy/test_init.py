"""agentfn installed outside its checkout, and the project that `agentfn init` writes."""

import json
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import openai
import pytest

from agentfn import Settings
from agentfn_serve.cli import main
from tests.deploy.installs import contents, install, run
from tests.support.docs import examples
from tests.support.process import Process, free_port, listening
from tests.support.tools import ROOT

STARTER = {"README.md", ".env.example", "test_agents.py"}


@pytest.fixture(scope="module")
def from_git(source, tmp_path_factory):
    return install(tmp_path_factory.mktemp("git") / "venv", f"git+{source.as_uri()}")


@pytest.fixture(scope="module")
def project(new_project):
    return new_project()


@pytest.mark.parametrize(("origin", "target"), [("from_wheel", "support"), ("from_git", "demo")])
def test_a_base_install_serves_a_turn_and_the_playground(request, project, origin, target, tmp_path):
    """One serves the new project, and the other an empty folder."""
    port, env = free_port(), {"PYTHONPATH": "", "AGENTFN_STORE": f"sqlite:{tmp_path}/state.db"}
    command = [request.getfixturevalue(origin), "serve", "--port", str(port)]
    with Process(command, {**env, "PYTHONDONTWRITEBYTECODE": "1"}, project if target == "support" else None) as server:
        server.wait_for(lambda: listening(port), "agentfn to listen")
        with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0) as client:
            assert "marmalade" in client.responses.create(model=target, input="marmalade").output_text
            assert "<html" in client.get(f"http://127.0.0.1:{port}/", cast_to=str)


def test_every_kind_of_install_writes_the_same_project(source, project, from_git, tmp_path):
    editable = install(tmp_path / "editable", "--editable", source)
    vendored = install(tmp_path / "vendored", *project.glob("vendor/*.whl"))
    for number, program in enumerate([from_git, editable, vendored]):
        run(program, "init", tmp_path / str(number))
        assert contents(tmp_path / str(number)) == contents(project), program


def test_the_files_are_the_repositorys_own(source, project):
    written, ours = contents(project), contents(source)
    [wheel] = [name for name in written if name.startswith("vendor/")]
    ours["requirements.txt"] = ours["requirements.txt"].replace(b"\n.[", f"\n./{wheel}[".encode())
    assert {name for name in written if written[name] != ours.get(name)} == {wheel, *STARTER}
    assert {name for name in ours if name.startswith("infra/")} <= set(written)


def test_pip_takes_agentfn_from_the_project_and_never_from_an_index(source, project, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", tmp_path]
    run(*pip, "--requirement", "requirements.txt", cwd=project)
    assert contents(tmp_path / "agentfn") == {
        name: content for name, content in contents(source / "shared/agentfn").items() if not name.endswith(".pyc")
    }
    [wheel] = project.glob("vendor/*.whl")
    metadata = zipfile.Path(wheel, f"{wheel.name.removesuffix('-py3-none-any.whl')}.dist-info/METADATA")
    assert not re.search(r"(?im)^Requires-Dist: agentfn", metadata.read_text("utf-8"))


def test_a_new_projects_test_is_the_manuals_and_passes_with_no_key(tmp_path):
    main(["init", str(tmp_path)])
    assert (tmp_path / "test_agents.py").read_text().endswith(examples("testing.md")[0])
    shutil.copy(tmp_path / ".env.example", tmp_path / ".env")
    assert "1 passed" in run(Path(sysconfig.get_path("scripts"), "pytest"), cwd=tmp_path).stdout
    assert not (tmp_path / ".agentfn").exists()


def test_the_example_of_dotenv_is_committed_and_names_real_settings(tmp_path):
    main(["init", str(tmp_path)])
    run("git", "init", cwd=tmp_path)
    assert run("git", "check-ignore", ".env", ".env.local", ".env.example", cwd=tmp_path).stdout == ".env\n.env.local\n"
    variables = dict(re.findall(r"(?m)^# ([A-Z_]+)=(.*)$", (tmp_path / ".env.example").read_text()))
    assert Settings.load(variables).cors_origins
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("reference.md", "models.md"))
    assert [name for name in variables if f"`{name}`" not in manual] == []


def test_no_file_of_the_users_is_changed(tmp_path, capsys):
    project, outside = tmp_path / "project", tmp_path / "outside"
    project.mkdir()
    mine = {"agent_app.py": b"# mine\n", "requirements.txt": b"pandas\r\n", ".gitignore": b".env\r\n.azure\r\n"}
    for name, content in mine.items():
        (project / name).write_bytes(content)
    (project / "host.json").symlink_to(outside)

    assert main(["init", str(project)]) == 0

    out, advice = capsys.readouterr()
    assert mine.items() <= contents(project).items()
    assert not outside.exists()
    assert not STARTER & contents(project).keys()
    assert set(re.findall(r"Kept (\S+),", out)) == {*mine, "host.json"}
    added = [line.strip().partition("[")[0] for line in advice.splitlines() if line.startswith(" ")]
    wheel = next(project.glob("vendor/*")).name
    assert added == [".agentfn/", ".env.*", "--constraint constraints.txt", f"./vendor/{wheel}"]


def test_a_second_run_restores_only_what_is_missing(tmp_path, capsys):
    main(["init", str(tmp_path)])
    (tmp_path / "host.json").unlink()
    capsys.readouterr()
    main(["init", str(tmp_path)])
    assert capsys.readouterr().out.startswith("Wrote 1 ")
    assert json.loads((tmp_path / "host.json").read_text()) == json.loads((ROOT / "host.json").read_text())


def test_a_file_in_place_of_the_folder_is_a_clear_error(tmp_path, capsys):
    (taken := tmp_path / "taken").write_text("mine")
    assert main(["init", str(taken)]) == 1
    assert "Choose another DIR" in capsys.readouterr().err
    assert taken.read_text() == "mine"
