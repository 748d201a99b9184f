"""Reading a request's query."""

from starlette.requests import Request

from agentfn import Invalid


def query_text(request: Request, name: str) -> str | None:
    """`None` if it is absent or blank."""
    return request.query_params.get(name, "").strip() or None


def query_flag(request: Request, name: str) -> bool:
    if (text := (query_text(request, name) or "false").lower()) not in ("true", "false"):
        raise Invalid(f"`{name}` must be true or false.", code="invalid_value", param=name)
    return text == "true"


def page_limit(request: Request) -> int:
    return query_number(request, "limit", 1, 100) or 20


def query_number(request: Request, name: str, least: int, most: int) -> int | None:
    if (text := query_text(request, name)) is None:
        return None
    if not (len(text) < 20 and text.removeprefix("-").isdecimal() and least <= int(text) <= most):
        raise Invalid(f"`{name}` must be a whole number from {least} to {most}.", code="invalid_value", param=name)
    return int(text)
