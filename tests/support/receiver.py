"""A receiver of webhooks, which checks each as a user of the OpenAI SDK would."""

import base64
import json
import threading
from dataclasses import dataclass

import openai

from tests.support.process import wait_until
from tests.support.web import WebServer

SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes ...").decode()


@dataclass(frozen=True)
class Post:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(WebServer):
    """Answers with `status` and `headers`, once `open` is set."""

    def __init__(self, port=0):
        super().__init__(self._answer, port)
        self.posts, self.status, self.headers, self.open = [], 204, (), threading.Event()
        self.open.set()

    @property
    def events(self):
        """Each post's JSON, once its signature has been verified."""
        posts = [*self.posts]
        with openai.OpenAI(api_key="unused", webhook_secret=SECRET) as client:
            for post in posts:
                assert client.webhooks.unwrap(post.body, post.headers).id == post.headers["webhook-id"]
        return [post.json for post in posts]

    def wait(self, count=1):
        wait_until(lambda: len(self.posts) >= count, f"{count} posts")

    def stop(self):
        self.open.set()
        super().stop()

    def _answer(self, exchange):
        status, headers = self.status, self.headers
        self.posts.append(Post(exchange.path, {k.lower(): v for k, v in exchange.headers.items()}, exchange.body))
        self.open.wait()
        exchange.reply(status, headers=headers)
