"""The SDK client under a chat client. An app may have subclassed or wrapped it, to trace or to change its calls.

`resource` is the path to the object whose `create` calls the model, such as `chat.completions`.
"""

from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

_PACKAGES = ("openai", "anthropic")
_WITHOUT_RETRIES: WeakKeyDictionary[Any, tuple[object, Any]] = WeakKeyDictionary()


def is_apps_own(sdk: Any, resource: str) -> bool:
    """Whether this one client has code of the app's, which a new client with the same options would lack."""
    return not _in_an_sdk(type(sdk).__module__) or "create" in vars(attrgetter(resource)(sdk))


def is_wrapped(sdk: Any, resource: str) -> bool:
    """Whether any code but the SDK's sees the arguments of `create`, on this client or on all of its class."""
    if is_apps_own(sdk, resource):
        return True
    create = attrgetter(resource)(sdk).create
    # A wrapper copies the name and the module of what it wraps, and a proxy also passes `isinstance`.
    function = create.__func__ if type(create) is MethodType else None
    return not (type(function) is FunctionType and _in_an_sdk(function.__globals__.get("__name__", "")))


def without_retries(sdk: Any) -> Any:
    """A client like this one with no retries and no default timeout, since the SDK's may wait for minutes."""
    key = getattr(sdk, "api_key", None)
    if (known := _WITHOUT_RETRIES.get(sdk)) is None or known[0] != key:
        by_default = getattr(sdk.timeout, "read", None) == 600
        timeout = type(sdk.timeout)(None, connect=sdk.timeout.connect) if by_default else sdk.timeout
        known = _WITHOUT_RETRIES[sdk] = key, sdk.with_options(max_retries=0, timeout=timeout)
    return known[1]


def _in_an_sdk(module: str) -> bool:
    return module.partition(".")[0] in _PACKAGES
