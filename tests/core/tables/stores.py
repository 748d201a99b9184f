"""Opening the store that a fixture's settings name, and a stand-in cloud that answers as told."""

import base64

import pytest

from agentfn.queues import open_queue
from agentfn.tables import open_table
from tests.support.environment import DUMMY_CLOUD
from tests.support.web import WebServer

KEY = base64.b64encode(b"an account key that must not leak").decode()
on_every_store = pytest.mark.parametrize(
    "store_env", ["sqlite", "postgres", "pgbouncer", "azure", "dynamodb"], indirect=True
)


def table_of(env):
    return open_table(*env["AGENTFN_STORE"].split(":", 1), env)


def queue_of(env):
    return open_queue(*env["AGENTFN_STORE"].split(":", 1), env)


def cloud_env(kind, url):
    endpoints = f"TableEndpoint={url}/acct;QueueEndpoint={url}/acct"
    return {
        **DUMMY_CLOUD,
        "AWS_ENDPOINT_URL": url,
        "AWS_SESSION_TOKEN": KEY,
        "AzureWebJobsStorage": f"AccountName=acct;AccountKey={KEY};{endpoints}",
        "AGENTFN_STORE": f"{kind}:things",
    }


class Cloud(WebServer):
    """For what the emulators never do. Gives the replies in order, then the last again: (status, body[, headers])."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []
        super().__init__(self._answer)

    def table(self, kind):
        return table_of(cloud_env(kind, self.url))

    def queue(self, kind):
        return queue_of(cloud_env(kind, self.url))

    def _answer(self, exchange):
        self.requests.append((exchange.path, exchange.headers, exchange.body))
        status, body, *headers = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        headers = headers[0] if headers else []
        if not (isinstance(body, bytes) and body.startswith(b"<html>")):  # A page is from a proxy, and not the cloud.
            headers = [*headers, ("x-amzn-requestid", "1"), ("x-ms-request-id", "1")]
        if isinstance(body, bytes):
            exchange.reply(status, body, headers)
        else:
            exchange.reply_json(status, body, headers)
