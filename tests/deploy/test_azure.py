"""The Bicep files, held against the code, and a new project under the real Functions runtime."""

import json
import re
import shutil
import sys

import pathspec
import pytest
import yaml
from azure.data.tables import TableClient
from azure.storage.queue import QueueClient

from agentfn import Settings
from agentfn.backends.azure_account import make_client
from agentfn.backends.azure_identity import StorageCredential
from agentfn_serve import azure
from tests.deploy.installs import BARE_PYTHON, SETTINGS, contents, run_uv
from tests.support.functions import FunctionsHost
from tests.support.platforms import AUTH_ENV, openai_client, provisioned
from tests.support.tools import ROOT, bicep

PARAMETERS = json.loads((ROOT / "infra/main.parameters.json").read_text())["parameters"]
TENANT_ISSUER = "https://login.microsoftonline.com/11111111-1111-1111-1111-111111111111/v2.0"
ORIGINS = [
    "https://app.example.com",
    " HTTPS://App.example.com:443/ ,http://localhost:80,\r\nhttp://localhost:8080/ https://b.example:4430,",
    '"http://a.example:443,https://b.example:80"',
]
ENDPOINTS = {service: f"https://account.{service}.core.windows.net/" for service in ("blob", "queue", "table")}


@pytest.fixture(scope="module")
def build():
    """Building runs the linter too."""
    return bicep("build", ROOT / "infra/main.bicep", "--stdout")


@pytest.fixture(scope="module")
def main(build):
    return json.loads(build.stdout)


@pytest.fixture(scope="module")
def app(main):
    return resources(main, "deployments", name="app")[0]["properties"]["template"]


@pytest.fixture(scope="module")
def computed(app, tmp_path_factory):
    """The app settings that settings.bicep gives, as Bicep itself evaluates them."""
    endpoints = ", ".join(f"{service}: '{url}'" for service, url in ENDPOINTS.items())
    calls = {
        "tokens": f"tokenSettings('', 'api', ' ', '{TENANT_ISSUER}')",
        "anyToken": f"tokenSettings('https://issuer.example', 'api', 'none', '{TENANT_ISSUER}')",
        "store": f"storeSettings('{app['variables']['store']}', {{ {endpoints} }}, 'client-id')",
    }
    # Bicep's escapes are those of JSON, but for the double quote.
    texts = [json.dumps(text)[1:-1].replace('\\"', '"') for text in [*ORIGINS, "", "https://a.example, *"]]
    calls["cors"] = "{{ origins: [{}] }}".format(", ".join(f"corsOrigins('{text}')" for text in texts))
    directory = tmp_path_factory.mktemp("bicep")
    shutil.copy(ROOT / "infra/settings.bicep", directory)
    (directory / "probe.bicep").write_text("".join(f"param {name} object\n" for name in calls))
    lines = ["using 'probe.bicep'", "import { corsOrigins, tokenSettings, storeSettings } from 'settings.bicep'"]
    (directory / "probe.bicepparam").write_text("\n".join(lines + [f"param {n} = {call}" for n, call in calls.items()]))
    result = bicep("build-params", directory / "probe.bicepparam", "--stdout")
    assert result.returncode == 0, result.stderr
    values = json.loads(json.loads(result.stdout)["parametersJson"])["parameters"]
    return {name: each["value"] for name, each in values.items()}


def resources(template, kind, **fields):
    """The resources of this kind, in modules too."""
    found, listed = [], template["resources"]
    for each in listed.values() if isinstance(listed, dict) else listed:
        if each["type"].endswith(f"/{kind}") and fields.items() <= each.items() and not each.get("existing"):
            found.append(each)
        if each["type"] == "Microsoft.Resources/deployments":
            found += resources(each["properties"]["template"], kind, **fields)
    return found


def test_bicep_builds_with_no_warning(build):
    assert (build.returncode, build.stderr) == (0, "")


def test_azd_fills_real_parameters_and_must_ask_for_the_authentication(main):
    assert set(PARAMETERS) <= set(main["parameters"])
    required = {name for name, each in main["parameters"].items() if "defaultValue" not in each}
    assert required == {"environmentName", "location", "authentication"}
    assert PARAMETERS["authentication"]["value"] == "${AUTHENTICATION}"


def test_every_setting_can_be_given_and_each_secret_goes_to_key_vault(main):
    left_out = {
        f"AGENTFN_{name}" for name in ("STORE", "MEMORY_MB", "AWS_SECRETS", "PLATFORM_IDENTITY", "TELEGRAM_API")
    }
    passed = {
        variable: main["parameters"][name]["type"].lower().startswith("secure")
        for name, each in PARAMETERS.items()
        for variable in re.findall(r"\$\{(\w+)\}", json.dumps(each))
    }
    assert {name for name in passed if name.startswith("AGENTFN_")} == SETTINGS - left_out
    assert passed == {name: bool(re.search(r"(KEYS?|TOKEN|SECRET)$", name)) for name in passed}
    for group in ("settings", "secrets"):
        assert all(value == f"${{{name}}}" for name, value in PARAMETERS[group]["value"].items())
    assert set(re.findall(r"AGENTFN_\w+", json.dumps(main))) <= SETTINGS


def test_the_app_is_told_the_size_of_its_instances(main):
    assert "'AGENTFN_MEMORY_MB', parameters('instanceMemoryMB')" in json.dumps(main)


def test_by_default_a_token_needs_this_tenant_and_a_scope_or_role(computed):
    settings = Settings.load(computed["tokens"])
    assert (settings.issuers, settings.scopes) == ((TENANT_ISSUER,), ("Agents.Use", "Agents.Call"))
    settings = Settings.load(computed["anyToken"])
    assert (settings.issuers, settings.scopes) == (("https://issuer.example",), ())


def test_the_app_finds_the_table_and_the_queue_as_its_managed_identity(app, computed):
    assert Settings.load(computed["store"]).store.name == app["variables"]["store"]
    environ = {name.lower(): value for name, value in computed["store"].items()}
    for service, kind in (("table", TableClient), ("queue", QueueClient)):
        [made] = resources(app, f"{service}Services/{service}s")
        assert made["name"].endswith("variables('store'))]")
        client = make_client(kind, service, "threads", environ)
        assert f"{client.url}/".startswith(ENDPOINTS[service])
        assert isinstance(client.credential, StorageCredential)
    assert environ["azurewebjobsstorage__clientid"] == environ["azure_client_id"] == "client-id"


def test_nothing_opens_with_a_shared_key_and_each_role_is_on_one_resource(main):
    assert resources(main, "storageAccounts")[0]["properties"]["allowSharedKeyAccess"] is False
    assert resources(main, "components")[0]["properties"]["DisableLocalAuth"] is True
    assert "listKeys" not in json.dumps(main)
    scopes = [re.search(r"Microsoft\.\w+/(\w+)", each["scope"])[1] for each in resources(main, "roleAssignments")]
    assert sorted(scopes) == ["accounts", "components", "storageAccounts", "vaults"]


def test_azd_deploys_to_the_app_and_the_host_outlasts_a_background_turn(app):
    [service] = yaml.safe_load((ROOT / "azure.yaml").read_text())["services"]
    assert f"'azd-service-name', '{service}'" in resources(app, "sites")[0]["tags"]
    hours, minutes, seconds = map(int, json.loads((ROOT / "host.json").read_text())["functionTimeout"].split(":"))
    assert hours * 3600 + minutes * 60 + seconds > azure._WORK_SECONDS


def test_the_host_allows_the_origins_that_the_app_does(app, computed):
    *listed, none, everyone = computed["cors"]["origins"]
    assert listed == [list(Settings.load({"AGENTFN_CORS_ORIGINS": text}).cors_origins) for text in ORIGINS]
    assert (none, everyone) == ([], ["*"])
    cors = resources(app, "sites")[0]["properties"]["siteConfig"]["cors"]
    assert re.search(r"corsOrigins\(.*'AGENTFN_CORS_ORIGINS'", cors["allowedOrigins"])


def test_azd_is_new_enough_to_leave_the_model_accounts_group_alone():
    assert yaml.safe_load((ROOT / "azure.yaml").read_text())["requiredVersions"]["azd"] == ">= 1.24.1"


def upload(project, directory):
    """What azd sends for the remote build."""
    ignored = pathspec.GitIgnoreSpec.from_lines([*(project / ".funcignore").read_text().splitlines(), ".*ignore"])
    for name, content in contents(project).items():
        if not ignored.match_file(name):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)


def remote_build(directory, *options):
    target = ["--python", sys.executable, "--target", ".python_packages/lib/site-packages"]
    run_uv("pip", "install", *target, *options, "--requirements", "requirements.txt", cwd=directory)


def test_a_new_project_serves_a_turn_and_a_background_turn(new_project, main, computed, azurite, model, tmp_path):
    project = new_project()
    (project / ".env").write_text("AGENTFN_MISSPELT=would stop the start, if it were uploaded")
    upload(project, tmp_path)
    assert not (tmp_path / ".env").exists()
    remote_build(tmp_path)
    env = provisioned({**azurite.env, "AGENTFN_STORE": computed["store"]["AGENTFN_STORE"], **AUTH_ENV, **model.env})
    with FunctionsHost(env, tmp_path, BARE_PYTHON) as functions, openai_client(functions) as client:
        first = client.responses.create(model="support", input="one")
        later = client.responses.create(model="support", input="two", previous_response_id=first.id, background=True)
        assert functions.pump() == 1
        assert client.responses.retrieve(later.id).output_text == "heard: one | two"
        assert functions.fire_timer() is None
        [kept_ready] = re.findall(r"'function:(\w+)', 'instanceCount', parameters\('alwaysReadyWorkers'", str(main))
        assert functions.status()["triggers"][kept_ready]["type"] == "queueTrigger"


def test_this_repository_builds_from_its_upload_too(source, tmp_path):
    upload(source, tmp_path)
    remote_build(tmp_path, "--no-deps")
    assert (tmp_path / ".python_packages/lib/site-packages/agentfn_serve/azure.py").exists()
