"""docs/tutorial.md, from the new project to the doctor's report. tests/deploy checks the commands that deploy."""

import os
import re
import subprocess
import sysconfig

import httpx2

from tests.support.docs import examples
from tests.support.process import Process, child_environment, free_port

PATH = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"


def test_each_step_does_what_the_page_says(tmp_path, model):
    _install, init, serve, track, doctor, refund, test, make_key, signed_in, _azure, _aws, doctor_url = examples(
        "tutorial.md", "sh"
    )
    with_a_tool, with_an_approval, test_file = examples("tutorial.md")
    [dotenv] = examples("tutorial.md", "ini")
    clone, project, port = tmp_path / "agentfn", tmp_path / "my-agents", free_port()
    url = f"http://127.0.0.1:{port}"
    clone.mkdir()

    def shell(script, cwd=project, **variables):
        command = ["sh", "-ec", script.replace("http://127.0.0.1:7071", url)]
        env = child_environment({"PATH": PATH, **variables})
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def answer(text):
        """Empty while the server restarts."""
        try:
            return httpx2.post(f"{url}/v1/responses", json={"model": "support", "input": text}, timeout=60).text
        except httpx2.TransportError:
            return ""

    shell(init, cwd=clone)
    with Process(["sh", "-c", f"exec {serve.strip()} --port {port}"], {"PATH": PATH}, project) as server:
        server.wait_for(lambda: "hello" in answer("hello"), "the first answer")

        (project / "agent_app.py").write_text(with_a_tool)
        server.wait_for(lambda: "Friday" in answer("track B1"), "the new tool")
        assert "order A123 arrives on Friday" in shell(track)

        # The model's stand-in answers the doctor. The later steps are those of a reader who has no key.
        real_model = dict(line.split("=") for line in dotenv.splitlines())
        assert set(real_model) <= set(model.env)
        calls = len(model.requests)
        assert "FAIL" not in shell(doctor, **model.env)
        assert len(model.requests) > calls

        (project / "agent_app.py").write_text(with_an_approval)
        server.wait_for(lambda: "mcp_approval_request" in answer("refund B1"), "the approval")
        assert "refunded A123 for local:user" in shell(refund)

        (project / "test_agents.py").write_text(test_file)
        assert "1 passed" in shell(test)

        token = shell(f"{make_key}printf %s $AGENT_TOKEN")
        server.wait_for(lambda: "invalid_api_key" in answer("hello"), "the key to be required")
        assert "order A123 arrives on Friday" in shell(signed_in, AGENT_TOKEN=token)

        report = shell(doctor_url, AGENT_TOKEN=token)
        assert {"isolation", "streaming", "background"} <= set(re.findall(r"(?m)^(?:ok|note) +(\S+)", report))
