"""An environment in which no SDK finds a real account or looks for one."""

import os
import uuid

PREFIXES = ("AGENTFN_", "OPENAI_", "AZURE", "AWS_", "IDENTITY_", "MSI_", "WEBSITE_", "OTEL_", "APPLICATIONINSIGHTS_")
PREFIXES += ("ANTHROPIC_", "GEMINI_", "GOOGLE_")
PREFIXES += ("DATABASE_URL", "PG")

# Port 9 is "discard": an SDK that a test forgot to point somewhere is refused at once, on this machine.
DUMMY_CLOUD = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "IDENTITY_ENDPOINT": "http://127.0.0.1:9/token",
    "IDENTITY_HEADER": "testing",
}


def is_setting(name):
    """Whether this variable could steer agentfn, a model client or a cloud SDK."""
    return name.upper().startswith(PREFIXES)


def child_environment(extra=None):
    """This process's environment, with no settings but the dummy ones and `extra`."""
    inherited = {name: value for name, value in os.environ.items() if not is_setting(name)}
    return {**inherited, **DUMMY_CLOUD, "PYTHONUNBUFFERED": "1", **(extra or {})}


def store_name():
    """A new name that is valid for a table and a queue, in every store."""
    return "t" + uuid.uuid4().hex[:16]
