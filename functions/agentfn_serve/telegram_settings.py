"""Telegram's settings. They are apart from its package, which is imported only when an update arrives."""

from dataclasses import dataclass, field

from agentfn import Caller, Settings, setting_types

_user = setting_types.matching(r"\*|[1-9][0-9]*", "numeric user ids (not @names), or *")
_PARSERS: setting_types.Parsers = {
    "telegram_token": setting_types.matching(r"[\w:-]+", "the token that BotFather gave, such as 123456:ABC-def"),
    "telegram_secret": setting_types.matching(r"[\w-]{1,256}", "1 to 256 letters, digits, hyphens and underscores"),
    "telegram_users": lambda text: frozenset(map(_user, setting_types.words(text))),
    "telegram_api": setting_types.secure_url,
}
NAMES = tuple(map(setting_types.variable_name, _PARSERS))


@dataclass(frozen=True, slots=True)
class TelegramSettings:
    """Each field is the variable `AGENTFN_TELEGRAM_<FIELD>`."""

    token: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    users: frozenset[str] = frozenset()
    """User ids in decimal, or `*`."""
    api: str = "https://api.telegram.org"

    def admits(self, user: str) -> bool:
        return not self.users.isdisjoint(("*", user))

    def has_caller(self, caller: Caller) -> bool:
        return caller.id.startswith("telegram:") and self.admits(caller.id.removeprefix("telegram:"))

    @classmethod
    def of(cls, settings: Settings) -> "TelegramSettings":
        required = ("telegram_token", "telegram_secret", "telegram_users")
        values = setting_types.read_settings(settings.environ, _PARSERS, together=required)
        return cls(**{name.removeprefix("telegram_"): value for name, value in values.items()})
