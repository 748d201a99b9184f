"""Telegram: the webhook accepts each update as a background turn, and the courier answers it from a worker."""

from agentfn import Courier, Host
from agentfn_serve.telegram.webhook import error_response, routes
from agentfn_serve.telegram_settings import TelegramSettings

__all__ = ["courier", "error_response", "routes"]


def courier(host: Host) -> Courier:
    # Only a worker pays for importing an HTTP client.
    from agentfn_serve.telegram.delivery import TelegramCourier

    return TelegramCourier(TelegramSettings.of(host.settings))
