"""A task's push notification configs. They hold credentials, so they are a private value of the task's thread."""

import re
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as wire
from msgspec import Struct

from agentfn import Caller, Host, Invalid, TargetInfo, WebhookSender, digest, limits
from agentfn_serve.a2a.call import Call
from agentfn_serve.a2a.errors import no_push
from agentfn_serve.a2a.tasks import ContextTask
from agentfn_serve.push_settings import is_listed, push_hosts

_A_TASK = 5
_HEADER_VALUE = re.compile(r"[ -~]{0,8000}")


class Config(Struct, frozen=True):
    id: str
    url: str
    token: str
    scheme: str
    credentials: str
    old: bool
    """It was set in A2A 0.3, which has another form of notification."""

    @property
    def headers(self) -> dict[str, str]:
        headers = {"x-a2a-notification-token": self.token} if self.token else {}
        return headers | ({"authorization": f"{self.scheme} {self.credentials}"} if self.credentials else {})

    def shown(self, task_id: str) -> wire.TaskPushNotificationConfig:
        """The credentials are never sent back."""
        authentication = wire.AuthenticationInfo(scheme=self.scheme) if self.scheme else None
        return wire.TaskPushNotificationConfig(
            id=self.id, task_id=task_id, url=self.url, token=self.token, authentication=authentication
        )


def supports_push(host: Host, target: TargetInfo) -> bool:
    return target.stores and bool(push_hosts(host.settings))


def require_push(call: Call) -> None:
    if not supports_push(call.host, call.target):
        raise no_push()


def read_config(call: Call, sent: wire.TaskPushNotificationConfig) -> Config:
    require_push(call)
    url, authentication = sent.url.strip(), sent.authentication
    try:
        listed = is_listed(WebhookSender.host_of(url), push_hosts(call.host.settings))
    except ValueError as error:
        raise Invalid(f"A push notification's `url` {error}.") from None
    if not listed:
        raise Invalid("A push notification's `url` has a host that is not in this server's AGENTFN_PUSH_HOSTS.")
    token, scheme, credentials = sent.token.strip(), authentication.scheme.strip(), authentication.credentials.strip()
    if not (_HEADER_VALUE.fullmatch(token) and _HEADER_VALUE.fullmatch(credentials)):
        raise Invalid("`token` and `credentials` must each be one line of up to 8,000 ASCII characters.")
    if (scheme or credentials) and not re.fullmatch(r"[\w.-]{1,64}", scheme, re.ASCII):
        raise Invalid("`authentication.scheme` must be the name of an HTTP scheme, such as Bearer.")
    name = limits.check_id(sent.id, "id") if sent.id else ""
    return Config(name, url, token, scheme, credentials, old=not call.version.startswith("1"))


def first_configs(config: Config) -> Any:
    """The stored value for a task that is sent with this config, and has no id yet."""
    return msgspec.to_builtins({config.id: config})


class Configs:
    def __init__(self, host: Host, caller: Caller, task_id: str, thread_id: str) -> None:
        self._task_id, self._value = task_id, host.private_value(caller, thread_id, task_id)

    @classmethod
    def of(cls, call: Call, task: ContextTask) -> "Configs":
        return cls(call.host, call.space.caller, task.id, task.current.thread_id)

    async def list(self) -> list[Config]:
        return list(self._by_id(await self._value.get()).values())

    async def put(self, config: Config) -> Config:
        """One with no id gets the task's, which is where 0.3 clients look, unless another address has that."""
        stored = config

        def change(value: Any) -> Any:
            nonlocal stored
            configs = self._by_id(value)
            free = configs.get(self._task_id, config).url == config.url
            stored = msgspec.structs.replace(config, id=config.id or (self._task_id if free else digest(config.url)))
            if len(configs := configs | {stored.id: stored}) > _A_TASK:
                raise Invalid(f"This task is at its limit of {_A_TASK} push notification configs. Delete one.")
            return msgspec.to_builtins(configs)

        await self._value.change(change)
        return stored

    async def delete(self, config_id: str) -> None:
        def change(value: Any) -> Any:
            return msgspec.to_builtins({id: each for id, each in self._by_id(value).items() if id != config_id}) or None

        await self._value.change(change)

    def _by_id(self, value: Any) -> dict[str, Config]:
        """A config that came with the first message, and with no id, has the task's."""
        stored = {id or self._task_id: each for id, each in msgspec.convert(value or {}, dict[str, Config]).items()}
        return {id: msgspec.structs.replace(each, id=id) for id, each in stored.items()}
