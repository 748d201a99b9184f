"""The SAM template, held against the code, and a new project's bundle under the real Lambda runtime client."""

import json
import os
import re
import runpy
import sys
import sysconfig
import time
from importlib.metadata import version
from pathlib import Path

import httpx2
import openai
import pytest

from agentfn import Settings
from agentfn_serve.auth import Authenticator
from tests.deploy.installs import BARE_PYTHON, SETTINGS, run, run_uv
from tests.deploy.stack import TEMPLATE, Stack
from tests.support.aws_lambda import Lambda
from tests.support.environment import store_name
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS, openai_client, provisioned
from tests.support.process import Process, Service, free_port, listening, wait_until
from tests.support.tools import ROOT
from tests.support.web import WebServer

# The first test to need the bundle waits for thousands of files to be installed and compiled.
pytestmark = pytest.mark.timeout(600)

KEYS = {"Authentication": "keys", "ApiKeys": AUTH_ENV["AGENTFN_API_KEYS"]}
TOKENS = {"Authentication": "tokens", "Issuers": "https://issuer.example", "Audience": "api"}
PRIVATE = [".env", ".agentfn/state.db", ".azure/dev/.env", "infra/samconfig.toml", "tools/.env.local"]
# What Lambda itself does in a function's role.
LOGGING = {("logs:CreateLogStream", "Logs.Arn"), ("logs:PutLogEvents", "Logs.Arn")}
POLLING = {(f"sqs:{call}", "Queue.Arn") for call in ("ReceiveMessage", "DeleteMessage", "GetQueueAttributes")}


def test_cfn_lint_finds_nothing():
    assert not run(Path(sysconfig.get_path("scripts"), "cfn-lint"), ROOT / "infra/template.yaml").stdout


def test_authentication_must_be_chosen_and_given():
    assert "Default" not in TEMPLATE["Parameters"]["Authentication"]
    assert Stack(Authentication="keys").refusals() == ["Keys need ApiKeys."]
    assert Stack(Authentication="tokens").refusals() == ["Tokens need Issuers.", "Tokens need Audience."]
    for given in (KEYS, TOKENS):
        assert not Stack(**given).refusals()
        assert not Authenticator(Settings.load(Stack(**given).variables("Web")), local=True).open


def test_a_token_needs_a_scope_unless_that_is_turned_off_by_name():
    assert Settings.load(Stack(**TOKENS).env("Web")).scopes == ("Agents.Use", "Agents.Call")
    assert Settings.load(Stack(**TOKENS, Scopes="none").env("Web")).scopes == ()
    assert not re.fullmatch(TEMPLATE["Parameters"]["Scopes"]["AllowedPattern"], " ")


def test_each_parameter_becomes_the_setting_of_its_name():
    parameters = {name.removeprefix("AGENTFN_").title().replace("_", ""): name for name in SETTINGS}
    given = {name: f"the {name}" for name in parameters if name in TEMPLATE["Parameters"]}
    left_out = {"Store", "TurnSeconds", "LeaseSeconds", "BusySeconds", "PlatformIdentity", "TelegramApi", "AwsSecrets"}
    assert set(parameters) - set(given) == {*left_out, "MemoryMb"}  # Lambda states its own.
    for function in ("Web", "Worker"):
        env = Stack(Authentication="both", **given).variables(function)
        assert {name: env[parameters[name]] for name in given} == given


def test_each_secret_is_hidden_is_in_no_variable_and_restarts_the_functions_when_it_changes():
    hidden = {name for name, each in TEMPLATE["Parameters"].items() if each.get("NoEcho")}
    assert hidden == {name for name in TEMPLATE["Parameters"] if re.search("(Keys?|Token|Secret)$", name)} - {
        "OwnSecret"
    }
    stack = Stack(Authentication="keys", **{name: f"private {name}" for name in hidden})
    assert {name for name in stack.resources if "private" in str(stack[name])} == {"Secret", "SecretsRevision"}
    assert set(json.loads(stack["Secret"]["SecretString"]).values()) <= set(stack["SecretsRevision"]["Watched"])
    assert all("SecretsRevision.Id" in stack.env(function).values() for function in ("Web", "Worker"))
    assert not Stack(**TOKENS, ApiKeys="old=key").variables("Web")["AGENTFN_API_KEYS"]
    for name in hidden:
        allowed = [chr(n) for n in range(128) if re.fullmatch(TEMPLATE["Parameters"][name]["AllowedPattern"], chr(n))]
        assert allowed == [each for each in map(chr, range(127)) if json.dumps(each) == f'"{each}"']


def test_each_change_of_a_secret_gets_a_new_revision():
    def bucket(exchange):  # The address is signed for a PUT with no content type.
        answers.append(json.loads(exchange.body))
        exchange.reply(200 if exchange.command == "PUT" and not exchange.headers["content-type"] else 403, b"", [])

    exec(Stack(**KEYS)["NewRevision"]["Code"]["ZipFile"], code := {})
    answers, ids = [], {"StackId": "stack", "LogicalResourceId": "SecretsRevision"}
    with WebServer(bucket) as server:
        for kind in ("Create", "Update", "Delete"):
            code["handler"]({**ids, "RequestType": kind, "RequestId": kind, "ResponseURL": server.url}, None)
            same = {**ids, "Status": "SUCCESS", "PhysicalResourceId": "revision"}
            assert answers.pop() == {**same, "RequestId": kind, "Data": {"Id": kind}}


def test_both_functions_may_read_a_secret_of_the_users_own():
    stack = Stack(**KEYS, OwnSecret=(arn := "arn:aws:secretsmanager:us-east-1:123456789012:secret:shop-AbCdEf"))
    assert re.fullmatch(TEMPLATE["Parameters"]["OwnSecret"]["AllowedPattern"], arn)
    for function in ("Web", "Worker"):
        readable = {resource for action, resource in stack.allowed(function) if action.startswith("secretsmanager")}
        assert readable == set(Settings.load(stack.env(function)).aws_secrets) == {"Table-secret", arn}


def test_each_time_limit_fits_inside_the_next():
    stack = Stack(**KEYS)
    assert Settings.load(stack.env("Web")).turn_seconds < stack["Web"]["Timeout"]
    assert stack["Worker"]["Timeout"] <= stack["Queue"]["VisibilityTimeout"]


def test_threads_can_be_recovered_and_failed_messages_are_kept():
    stack = Stack(**KEYS)
    assert stack["Table"]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
    assert stack.resources["Table"]["DeletionPolicy"].startswith("Retain")
    assert stack["Queue"]["RedrivePolicy"]["deadLetterTargetArn"] == "DeadLetters.Arn"
    assert stack["WorkerTurns"]["FunctionResponseTypes"] == ["ReportBatchItemFailures"]


def test_streaming_changes_only_the_web_function_and_its_url():
    buffered, streaming = Stack(**KEYS), Stack(**KEYS, Streaming="true")
    assert {name for name in buffered.resources if buffered[name] != streaming[name]} == {"Web", "WebUrl"}
    assert (buffered["Web"]["Layers"], buffered["WebUrl"]["InvokeMode"]) == ([], "BUFFERED")
    assert streaming["WebUrl"]["InvokeMode"] == streaming.env("Web")["AWS_LWA_INVOKE_MODE"].upper() == "RESPONSE_STREAM"


def test_the_bundle_is_built_for_the_templates_runtime():
    script, function = runpy.run_path(str(ROOT / "infra/bundle.py")), TEMPLATE["Globals"]["Function"]
    python = "{}.{}".format(*script["PYTHON"])
    assert function["Runtime"] == f"python{python}"
    assert f'requires-python = "=={python}.*"' in (ROOT / "infra/bundle.py").read_text()
    assert (function["Architectures"], script["PLATFORM"].partition("-")[0]) == (["arm64"], "aarch64")
    assert (ROOT / "infra" / function["CodeUri"]).resolve() == script["BUNDLE"]


@pytest.fixture(scope="module")
def bundle(new_project):
    project = new_project()
    for name in [*PRIVATE, "docs/faq.md"]:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("")
    with (project / "requirements.txt").open("a") as file:
        file.write("six\n")
    run(sys.executable, project / "infra/bundle.py", "--local")
    return project / "dist/lambda"


def test_a_new_projects_bundle_is_under_100_mb(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file()) < 100_000_000


def test_what_was_cut_down_still_works(bundle):
    code = """
import httptools, mcp, regex, tenacity, yaml, zstandard
import agentfn_serve.a2a.handler, agentfn_serve.mcp, opentelemetry.exporter.otlp.proto.http.trace_exporter
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
key, nonce = AESGCM(bytes(32)), bytes(12)
text = zstandard.decompress(key.decrypt(nonce, key.encrypt(nonce, zstandard.compress(b"a: b"), None), None))
print(regex.sub("b", "c", yaml.load(text, yaml.CSafeLoader)["a"]))
"""
    assert run(*BARE_PYTHON, "-c", code, cwd=bundle).stdout == "c\n"


@pytest.mark.parametrize(
    ("requirement", "code", "kept"),
    [
        ("", "# No boto3 here.", []),
        ("", "def upload():\n    import os, boto3", ["botocore/data/s3"]),
        ("s3transfer\nuvicorn[standard]", "", ["botocore/data/s3", "uvloop"]),
    ],
)
def test_nothing_is_cut_that_the_users_code_or_packages_need(new_project, requirement, code, kept):
    project = new_project()
    with (project / "requirements.txt").open("a") as file:
        file.write(requirement)
    (project / "tools.py").write_text(code)
    script, cuttable = runpy.run_path(str(project / "infra/bundle.py")), ["botocore/data/s3", "uvloop"]
    for folder in cuttable:
        (script["BUNDLE"] / folder).mkdir(parents=True)
    script["slim"]([], script["copy_project"]())
    assert [folder for folder in cuttable if (script["BUNDLE"] / folder).exists()] == kept


def test_the_bundle_holds_the_users_files_and_packages_but_no_secret_and_no_azure(bundle):
    assert all((bundle / name).exists() for name in ["docs/faq.md", "six.py"])
    assert [name for name in [*PRIVATE, "azure", "azurefunctions", "msal", "dist"] if (bundle / name).exists()] == []


def test_the_bundle_starts_without_compiling_anything(bundle):
    for path in bundle.rglob("*.py"):
        os.utime(path, (0, 0))  # As after zipping.
    trace = run(*BARE_PYTHON, "-B", "-v", "-c", "import agentfn_serve.aws, agent_app", cwd=bundle).stderr
    loaded = [line for line in trace.splitlines() if line.startswith("# code object from") and str(bundle) in line]
    assert len(loaded) > 100
    assert [line for line in loaded if ".pyc" not in line] == []


class Recorder(Service):
    """Passes calls on to moto, and notes the (action, resource) that IAM would check for each."""

    def __init__(self, moto, name):
        self.calls, self._name = set(), name
        self._moto = httpx2.Client(base_url=moto.url, timeout=60)
        self._server = WebServer(self._forward)
        self.env = {"AWS_ENDPOINT_URL": self._server.url}

    def _forward(self, exchange):
        api, _, call = exchange.headers["x-amz-target"].partition(".")
        others = {"AmazonSQS": ("sqs", "Queue.Arn"), "secretsmanager": ("secretsmanager", None)}
        service, resource = others.get(api, ("dynamodb", "Table.Arn"))
        body = json.loads(exchange.body)
        parts = [(f"{kind}Item", part) for item in body.get("TransactItems", []) for kind, part in item.items()]
        for action, part in parts or [(call, body)]:
            named = part.get("TableName") or part.get("QueueName") or part.get("SecretId")
            named = named or part["QueueUrl"].rpartition("/")[2]
            self.calls.add((f"{service}:{action}", resource if named == self._name else named))
        reply = self._moto.post("/", content=exchange.body, headers=dict(exchange.headers))
        exchange.reply(reply.status_code, reply.content, [(k, v) for k, v in reply.headers.items() if "x-amz" in k])

    def stop(self):
        self._server.stop()
        self._moto.close()


class WebAdapter(Process):
    """The bundle, started as the Lambda Web Adapter's layer starts it. The adapter itself only relays HTTP."""

    def __init__(self, env, bundle, handler, programs):
        (python := programs / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
        python.chmod(0o755)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        lambda_env = {"AWS_LAMBDA_FUNCTION_NAME": "web", "AWS_LWA_PORT": str(port), "PATH": str(programs)}
        lambda_env["PYTHONUNBUFFERED"] = ""  # Only Lambda's own runtime client turns buffering off.
        super().__init__([bundle / handler], {**env, **lambda_env}, bundle)
        self.wait_for(lambda: listening(port), "the server to listen")
        assert httpx2.get(self.url + env["AWS_LWA_READINESS_CHECK_PATH"]).status_code == 200


@pytest.fixture(scope="module")
def runtime_client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runtime")
    package = f"awslambdaric=={version('awslambdaric')}"
    run_uv("pip", "install", "--python", sys.executable, "--target", directory, package)
    return directory


def deploy(moto, model, **parameters):
    """A stack whose table, queue and secret moto has made from the template's own properties."""
    models = {"OpenAiBaseUrl": model.base_url, "OpenAiModel": model.env["OPENAI_MODEL"], "OpenAiApiKey": "model-key"}
    stack = Stack(store_name(), **KEYS, **models, **parameters)
    table = {name: stack["Table"][name] for name in ("AttributeDefinitions", "KeySchema", "BillingMode")}
    moto.client("dynamodb").create_table(TableName=Settings.load(stack.env("Web")).store.name, **table)
    moto.client("sqs").create_queue(QueueName=stack["Queue"]["QueueName"])
    [secret] = Settings.load(stack.env("Web")).aws_secrets
    moto.client("secretsmanager").create_secret(Name=secret, SecretString=stack["Secret"]["SecretString"])
    return stack


def test_the_table_has_the_keys_that_agentfn_would_give_it(moto):
    name = provisioned(moto.store_env())["AGENTFN_STORE"].removeprefix("dynamodb:")
    made, table = moto.client("dynamodb").describe_table(TableName=name)["Table"], Stack(**KEYS)["Table"]
    assert (made["KeySchema"], made["AttributeDefinitions"]) == (table["KeySchema"], table["AttributeDefinitions"])


@pytest.mark.parametrize("streaming", ["false", "true"], ids=["Mangum", "Web Adapter"])
def test_a_deployment_serves_with_exactly_the_calls_that_its_roles_allow(
    bundle, runtime_client, moto, model, tmp_path, streaming
):
    stack, sqs = deploy(moto, model, Streaming=streaming), moto.client("sqs")
    queue = stack["Queue"]["QueueName"]

    def start(function, recorder):
        env, handler = {**stack.env(function), **recorder.env, "AGENTFN_LEASE_SECONDS": "2"}, stack[function]["Handler"]
        if "AWS_LAMBDA_EXEC_WRAPPER" in env:
            return WebAdapter(env, bundle, handler, tmp_path)
        return Lambda({**env, "PYTHONPATH": f"{bundle}:{runtime_client}"}, bundle, handler, python=BARE_PYTHON)

    with (
        Recorder(moto, queue) as web_calls,
        Recorder(moto, queue) as worker_calls,
        start("Web", web_calls) as web,
        start("Worker", worker_calls) as worker,
        openai_client(web) as client,
    ):
        thread = client.conversations.create().id
        assert client.responses.create(model="support", input="one", conversation=thread).output_text == "heard: one"
        later = client.responses.create(model="support", input="two", conversation=thread, background=True)
        assert worker.pump(sqs, queue) == 1
        assert client.responses.retrieve(later.id).output_text == "heard: one | two"

        assert {request.headers["authorization"] for request in model.requests} == {"Bearer model-key"}

        lost = client.responses.create(model="support", input="lost", background=True)
        sqs.purge_queue(QueueUrl=sqs.get_queue_url(QueueName=queue)["QueueUrl"])
        wait_until(lambda: worker.fire_schedule() or worker.pump(sqs, queue), "the schedule to queue the turn again")
        assert client.responses.retrieve(lost.id).output_text == "heard: lost"

        client.conversations.delete(thread)
        for method, path in [("GET", "/v1/threads"), ("GET", "/v1/me/data"), ("DELETE", "/v1/me/data")]:
            assert httpx2.request(method, web.url + path, headers=AUTH_HEADERS, timeout=60).is_success

    assert stack.allowed("Web") == web_calls.calls | LOGGING
    assert stack.allowed("Worker") == worker_calls.calls | LOGGING | POLLING


def test_behind_the_web_adapter_tokens_stream_and_no_response_is_empty(bundle, moto, model, tmp_path):
    stack = deploy(moto, model, Streaming="true")
    with (
        WebAdapter({**stack.env("Web"), **moto.env}, bundle, stack["Web"]["Handler"], tmp_path) as web,
        openai_client(web) as client,
    ):
        events = client.responses.create(model="support", input="/tokens 3\n/gate g", stream=True)
        deltas = (event.delta for event in events if event.type == "response.output_text.delta")
        assert next(deltas) == "t0"
        model.gate("g").release()
        assert "".join(deltas) == " t1 t2"
        assert '"FailedTurns"' in web.logs

        context = {"x-amzn-lambda-context": json.dumps({"deadline": int(time.time() * 1000) + 1000})}
        with pytest.raises(openai.APIError, match="follow it again"):
            list(
                client.responses.create(model="support", input="x", background=True, stream=True, extra_headers=context)
            )

        notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        accepted = httpx2.post(f"{web.url}/mcp", json=notice, headers=AUTH_HEADERS, timeout=60)
        assert (accepted.status_code, accepted.text) == (202, "\n")

        forwarded = {**AUTH_HEADERS, "host": "agents.example", "x-forwarded-proto": "https"}
        card = httpx2.get(f"{web.url}/a2a/support/.well-known/agent-card.json", headers=forwarded, timeout=60)
        assert "https://agents.example/a2a/support" in card.text
        again = httpx2.get(card.url, headers={**forwarded, "if-none-match": card.headers["etag"]}, timeout=60)
        assert (again.status_code, again.text) == (200, card.text)
        assert httpx2.get(f"{web.url}/v1/models").status_code == 401
