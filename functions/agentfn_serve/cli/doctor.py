"""`agentfn doctor`, and its checks of the app in this folder."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from agentfn import AgentfnError, Host, Settings, SetupError, uses_demo_model
from agentfn_serve import monitoring
from agentfn_serve.auth import Authenticator
from agentfn_serve.auth.authenticator import require_strong_keys
from agentfn_serve.auth.discovery import fetch_keys
from agentfn_serve.cli import doctor_url
from agentfn_serve.cli.app import add_app_argument, describe, load_host
from agentfn_serve.cli.findings import Note, show
from agentfn_serve.cli.owner import run_and_close, store_name
from agentfn_serve.cli.remote import add_credential_arguments
from agentfn_serve.push_settings import push_hosts
from agentfn_serve.telegram_settings import TelegramSettings

Check = Callable[[], Awaitable[str]]

_SECONDS = 60
_MODEL_ADVICE = {
    401: "Check OPENAI_API_KEY, or your provider's key. With no key on Azure, check the identity's role.",
    403: "Give this key or identity access to the model. On Azure, that is the role Cognitive Services OpenAI User.",
    404: "Check the model's name (on Azure, the deployment's) and the address, which often ends in /v1.",
    429: "The account is out of quota, or is rate limited. Check its limits and its billing.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_app_argument(parser)
    add = parser.add_argument
    add("--url", help="check the deployment at this address from outside, and not the app here")
    add_credential_arguments(parser)
    add("--target", metavar="NAME", help="the agent to send four short turns to (default: the first)")
    add("--origin", action="append", help="a web origin that may call it (default: AGENTFN_CORS_ORIGINS here)")


def run(arguments: argparse.Namespace) -> int:
    failures = _check_app(arguments) if arguments.url is None else doctor_url.run(arguments)
    print(f"{failures} to fix." if failures else "Nothing to fix.")
    return 1 if failures else 0


def _check_app(arguments: argparse.Namespace) -> int:
    if arguments.token or arguments.user_header or arguments.target or arguments.origin:
        raise SetupError("--token, --user-header, --target and --origin go with --url.")
    host, failures = _load(arguments.app)
    return failures + (run_and_close(host, _run_checks(host, app_loaded=not failures)) if host else 0)


def _load(app: str | None) -> tuple[Host | None, int]:
    """The app's host or, failing that, a bare one, so that the services can still be checked."""
    try:
        host = load_host(app)
    except SetupError as app_error:
        try:
            settings = Settings.load()
        except SetupError as error:
            show("FAIL", "settings", f"{error} The other checks need the settings.")
            return None, 1
        show("ok", "settings", "read")
        show("FAIL", "app", str(app_error))
        return Host(settings=settings), 1
    show("ok", "settings", "read")
    if not host.targets:
        show("FAIL", "app", "It serves nothing. Call host.add_agent or host.add_workflow.")
    return host, int(not host.targets)


def _checks(host: Host, app_loaded: bool) -> Iterator[tuple[str, Check]]:
    if app_loaded:  # It may bring an `authenticate` of its own.
        yield "authentication", partial(_authentication, host)
        yield "limits", partial(_limits, host)
        if hosts := push_hosts(host.settings):
            yield "a2a push", partial(_push, hosts)
    if host.webhooks:
        yield "webhooks", partial(_webhooks, host.webhooks.hosts)
    for issuer in host.settings.issuers:
        yield "issuer", partial(_issuer, issuer)
    yield "store", partial(_store, host)
    yield "queue", partial(_queue, host)
    yield "model", partial(_model, host)
    yield "telemetry", partial(_telemetry, host.settings)
    for target in host.targets:
        yield f"{target.kind} {target.name}", partial(_target, host, target.name)


async def _run_checks(host: Host, app_loaded: bool) -> int:
    failures = 0
    for name, check in _checks(host, app_loaded):
        try:
            async with asyncio.timeout(_SECONDS):
                show("ok", name, await check())
        except Note as warning:
            show("note", name, str(warning))
        except Exception as error:
            failures += 1
            show("FAIL", name, _explain(error))
    return failures


def _explain(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"No answer in {_SECONDS} seconds. Check its address, and that this machine can reach it."
    if isinstance(error, AgentfnError) and error.transient:
        return f"{error} If it lasts, check AGENTFN_STORE, and that this machine can reach the service."
    return str(error) if isinstance(error, SetupError | AgentfnError) else f"Fix this error: {describe(error)}"


async def _authentication(host: Host) -> str:
    settings = host.settings
    if Authenticator(settings, host.authenticate, local=True).open:
        raise Note("None is set, so only `agentfn serve` on loopback runs. Set AGENTFN_API_KEYS or AGENTFN_ISSUERS.")
    if host.authenticate:
        return "the app's own function"
    require_strong_keys(settings)
    sources = {
        "API keys": settings.api_keys,
        "bearer tokens": settings.issuers,
        "the platform's identity": settings.platform_identity,
        "Telegram's secret": TelegramSettings.of(settings).token,
    }
    return ", ".join(name for name, value in sources.items() if value)


async def _limits(host: Host) -> str:
    if not host.has_limits:
        usage = "Usage is recorded." if host.records_usage else "Usage is not recorded either."
        raise Note(f"None is set, so any caller can spend without end. Set Host(limits=Limits(...)). {usage}")
    return "set, and usage is recorded"


async def _webhooks(hosts: list[str]) -> str:
    return f"set to go to {', '.join(dict.fromkeys(hosts))}"


async def _push(hosts: tuple[str, ...]) -> str:
    return f"callers may have it sent to {', '.join(hosts)}"


async def _issuer(url: str) -> str:
    try:
        await asyncio.to_thread(fetch_keys, url)
    except Exception as error:
        raise SetupError(
            f"The keys of {url} could not be fetched: {error}. AGENTFN_ISSUERS must hold the `iss` of your tokens."
        ) from None
    return f"{url} publishes signing keys"


async def _store(host: Host) -> str:
    await host.probe_store()
    return f"{store_name(host)} can be written and read"


async def _queue(host: Host) -> str:
    await host.probe_queue()
    return "takes messages"


async def _model(host: Host) -> str:
    if uses_demo_model(host.settings.environ):
        raise Note(
            "None is set for model_client(). Unless your agents bring theirs, set OPENAI_API_KEY and OPENAI_MODEL."
        )
    try:
        await host.probe_model()
    except AgentfnError:
        raise
    except Exception as error:
        raise _model_failure(error) from None
    return "answers"


def _status(error: BaseException) -> int | None:
    """Gemini's SDK calls the HTTP status `code`."""
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _model_failure(error: BaseException) -> SetupError:
    """The service's own text is left out, because it may quote the key."""
    while not isinstance(error, SetupError) and not _status(error) and error.__cause__:
        error = error.__cause__
    if isinstance(error, SetupError):
        return error
    if status := _status(error):
        advice = _MODEL_ADVICE.get(status, "Check the model's name, the key, and the service's status.")
        return SetupError(f"It answered HTTP {status}. {advice}")
    return SetupError(
        f"It could not be called ({type(error).__name__}). Check OPENAI_BASE_URL or AZURE_OPENAI_ENDPOINT, "
        "the network and, with no key, that this machine is signed in to Azure."
    )


async def _telemetry(settings: Settings) -> str:
    found = monitoring.destinations(settings)
    if "azure-monitor" in found:
        from agentfn_serve.monitoring.azure_monitor import Spans

        Spans().exporter.shutdown()
    return f"set to go to {' and '.join(found)}" if found else "not exported"


async def _target(host: Host, name: str) -> str:
    try:
        await host.probe(name)
    except RuntimeError as error:
        if "current_turn()" not in str(error):
            raise
        raise Note("Its factory needs a turn, so it was not built. Try it with `agentfn chat`.") from None
    return "builds"
