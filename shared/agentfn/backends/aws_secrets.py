"""Variables that are kept in AWS Secrets Manager, as JSON objects of names and values."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider
from botocore.exceptions import BotoCoreError

from agentfn.backends import workers
from agentfn.backends.aws import make_client
from agentfn.errors import SetupError


def fetch(ids: list[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables in all these secrets. The first secret that gives one a value wins."""
    # On a thread of this name, botocore does not log the reply at its debug level.
    with ThreadPoolExecutor(thread_name_prefix=workers.THREAD_NAME) as threads, closing(_open(environ)) as client:
        provider = SecretsProvider(boto3_client=client)
        secrets = list(threads.map(lambda id: _variables(provider, id), ids))
    return {name: value for secret in reversed(secrets) for name, value in secret.items() if value.strip()}


def _open(environ: Mapping[str, str]) -> Any:
    try:
        return make_client("secretsmanager", environ, attempts=3)
    except (BotoCoreError, ValueError) as error:
        raise SetupError(f"AGENTFN_AWS_SECRETS cannot be read: {error}") from None


def _variables(provider: SecretsProvider, id: str) -> dict[str, str]:
    try:
        found = json.loads(str(provider.get(id)))
    except GetParameterError as error:
        raise SetupError(f"The secret {id} in AGENTFN_AWS_SECRETS cannot be read: {error}") from None
    except ValueError:
        found = None
    if not isinstance(found, dict) or any(not name or "=" in name or "\0" in f"{name}{found[name]}" for name in found):
        raise SetupError(f'The secret {id} must be a JSON object of variables, such as {{"NAME": "value"}}.')
    # The secrets that AWS manages hold numbers too, such as a database's port.
    return {
        name: each if isinstance(each, str) else json.dumps(each) for name, each in found.items() if each is not None
    }
