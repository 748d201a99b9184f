import base64
import dataclasses
import re
from pathlib import Path

import pytest

from agentfn import Settings, SetupError
from agentfn.settings import ApiKey, StoreSetting
from agentfn_serve.protocols import PROTOCOLS

KEY = bytes(range(224, 256))
ENCODED = base64.b64encode(KEY).decode()
OIDC = {"issuers": "https://id.example.com", "audience": "api"}


def load(**values):
    return Settings.load({f"AGENTFN_{name.upper()}": value for name, value in values.items()})


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text, encoding="utf-8": (tmp_path / ".env").write_bytes(text.encode(encoding))


def test_empty_values_give_the_defaults():
    settings = load(store="", api_keys=" ", turn_seconds='""')
    assert settings == Settings()
    assert settings.store == StoreSetting("sqlite", ".agentfn/state.db")
    assert (settings.turn_seconds, settings.lease_seconds, settings.busy_seconds) == (600, 15, 20)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("store", "Azure: MyThreads", StoreSetting("azure", "mythreads")),
        ("store", "Postgres: My_threads", StoreSetting("postgres", "my_threads")),
        ("store", "dynamodb:My-threads_1", StoreSetting("dynamodb", "My-threads_1")),
        ("store", r"sqlite:C:\data\state.db", StoreSetting("sqlite", r"C:\data\state.db")),
        ("issuers", "https://ID.example.com/A/, http://[::1]:80,", ("https://id.example.com/A", "http://[::1]:80")),
        ("issuers", "https://id.example.com/.well-known/openid-configuration", ("https://id.example.com",)),
        ("scopes", "read write,Agent.Use", ("read", "write", "Agent.Use")),
        ("api_keys", " a = k1== , a=k$2,\nb@c.d=k3,", (ApiKey("a", "k1=="), ApiKey("a", "k$2"), ApiKey("b@c.d", "k3"))),
        ("api_keys", '"a=k"', (ApiKey("a", "k"),)),
        ("platform_identity", "Easy_Auth", "easy-auth"),
        ("public_url", "https://api.example.com/prod/", "https://api.example.com/prod"),
        ("cors_origins", "HTTPS://App.example.com:443/,*", ("https://app.example.com", "*")),
        ("busy_seconds", "0", 0),
        ("retention_days", "0.5", 0.5),
        ("encryption_keys", f"{ENCODED}, {base64.urlsafe_b64encode(KEY).decode().rstrip('=')}", (KEY, KEY)),
    ],
)
def test_values_are_read_as_people_write_them(name, text, value):
    assert getattr(load(**{**OIDC, name: text}), name) == value


BAD = {
    "store": [
        "redis:x",
        "postgres",
        "postgres:a-b",
        "postgres://me:secret@db/x",
        "azure",
        "azure:a-b-c",
        "azure:Tables",
        "dynamodb:a.b",
        "sqlite:///x",
        "sqlite::memory:",
    ],
    "issuers": ["hunter2", "http://id.example.com", "http://127.0.0.1.example.com", "https://a:hunter2@b", "https://["],
    "audience": ['["hunter2"]'],
    "scopes": [","],
    "api_keys": [
        "hunter2",
        "hunter2==",
        "a=",
        ",",
        "a=hunter2,b=hunter2",
        "a=hunter2;b=x",
        "a=hunter2 b=x",
        'a="hunter2"',
        "telegram:7=hunter2",
        "a=@Microsoft.KeyVault(SecretUri=https://v.example.com/hunter2)",
        "@Microsoft.KeyVault(VaultName=v;SecretName=hunter2)",
        "a={{resolve:secretsmanager:hunter2}}",
    ],
    "user_header": ["X User", "Authorization"],
    "platform_identity": ["true"],
    "cors_origins": ["app.example.com", "https://app.example.com/chat", "https://*.example.com", "null"],
    "turn_seconds": ["0", "-1", "nan", "inf", "30s", "1,5"],
    "retention_days": ["0"],
    "encryption_keys": ["hunter2", KEY.hex()],
}


@pytest.mark.parametrize(("name", "text"), [(name, text) for name, texts in BAD.items() for text in texts])
def test_a_bad_value_is_named_and_never_quoted(name, text):
    with pytest.raises(SetupError, match=f"^AGENTFN_{name.upper()} ") as raised:
        load(**{**OIDC, name: text})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("group", "missing"), [(group, name) for group in (OIDC,) for name in group])
def test_settings_that_belong_together_come_together(group, missing):
    with pytest.raises(SetupError, match=f"needs AGENTFN_{missing.upper()}"):
        load(**{**group, missing: ""})


@pytest.mark.parametrize("name", ["AGENTFN_SCOPE", "agentfn_scpoes", "AGENT_FN_SCOPES", "AGNETFN_SCOPES"])
def test_a_misspelt_name_gets_a_suggestion(name):
    with pytest.raises(SetupError, match=f"{name} is not a setting. Did you mean AGENTFN_SCOPES"):
        Settings.load({name: "x"})


def test_the_variables_of_other_programs_are_left_alone():
    others = {"AGENT_STORE": "x", "AGENTFN_SERVICE_HOST": "10.0.0.1", "AGENTFN_PORT_80_TCP": "tcp://10.0.0.1:80"}
    assert Settings.load(others) == Settings()


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"WEBSITE_SITE_NAME": "a", "WEBSITE_HOSTNAME": "a.example.net"}, ("azure", 220, "https://a.example.net")),
        ({"AWS_LAMBDA_FUNCTION_NAME": "a"}, ("aws", 28, None)),
        ({"AWS_LAMBDA_FUNCTION_NAME": "a", "AGENTFN_TURN_SECONDS": "100"}, ("aws", 100, None)),
        (
            {
                "FUNCTIONS_WORKER_RUNTIME": "python",
                "FUNCTIONS_CORETOOLS_ENVIRONMENT": "true",
                "WEBSITE_HOSTNAME": "localhost:7071",
            },
            (None, 600, "http://localhost:7071"),
        ),
    ],
)
def test_the_platform_sets_defaults(environ, expected):
    settings = Settings.load(environ)
    assert (settings.platform, settings.turn_seconds, settings.public_url) == expected


def test_repr_shows_no_secret():
    settings = load(api_keys="a=hunter2", encryption_keys=ENCODED)
    assert not re.search(r"hunter2|\\xe0", f"{settings!r} {settings.environ!r}")


@pytest.mark.parametrize(
    "text",
    [
        "AGENTFN_API_KEYS=a=k${HOME}$x==",
        "\ufeffAGENTFN_API_KEYS=a=k${HOME}$x==\r\n\r\n# note\r\nAGENTFN_STORE=\r\n",
        '  export agentfn_api_keys = "a=k${HOME}$x==,"  # note\n',
        "AGENTFN_API_KEYS=old=x\nAgentfn_Api_Keys='a=k${HOME}$x=='\n",
    ],
)
def test_a_dotenv_file_is_read_as_people_save_it(dotenv, text):
    dotenv(text)
    assert Settings.load().api_keys == (ApiKey("a", "k${HOME}$x=="),)


@pytest.mark.parametrize("line", ['AGENTFN_API_KEYS="a=hunter2', "AGENTFN_SCOPES: hunter2", "hunter2"])
def test_a_broken_line_stops_the_start_and_is_not_quoted(dotenv, line):
    dotenv(f"A=1\n\n{line}\n")
    with pytest.raises(SetupError, match="Line 3 of") as raised:
        Settings.load()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_dotenv_file_in_another_encoding_is_refused(dotenv, encoding):
    dotenv("AGENTFN_SCOPES=read\n", encoding)
    with pytest.raises(SetupError, match="UTF-8"):
        Settings.load()


def test_the_process_wins_over_dotenv_and_a_mapping_stands_alone(dotenv, monkeypatch):
    dotenv("AGENTFN_BUSY_SECONDS=1\nAGENTFN_LEASE_SECONDS=2\nAZUREWEBJOBSSTORAGE=x")
    monkeypatch.setenv("AGENTFN_BUSY_SECONDS", "3")
    settings = Settings.load()
    assert (settings.busy_seconds, settings.lease_seconds, settings.environ["AzureWebJobsStorage"]) == (3, 2, "x")
    assert Settings.load({}) == Settings()


def test_the_manual_lists_every_setting_once_with_its_default():
    manual = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    rows = re.findall(r"^\| `AGENTFN_(\w+)` \| (?:`([^`]+)` \|)?", manual, re.MULTILINE)
    elsewhere = [name.removeprefix("AGENTFN_").lower() for protocol in PROTOCOLS.values() for name in protocol.settings]
    fields = [field.name for field in dataclasses.fields(Settings) if field.name not in ("platform", "environ")]
    assert sorted(name.lower() for name, _ in rows) == sorted([*fields, *elsewhere])
    assert load(**dict(rows)) == Settings()
