"""What a protocol is given: the host, and the way to learn who is calling and at what address."""

from msgspec import Struct
from starlette.requests import Request

from agentfn import Caller, Host, Space, TurnArguments
from agentfn_serve.auth import Authenticator
from agentfn_serve.web.following import FollowLimit


class Service(Struct, frozen=True):
    host: Host
    authenticator: Authenticator
    protocol: str | None
    """The name that targets list in `protocols`, or `None` for agentfn's own routes."""

    async def caller(self, request: Request) -> Caller:
        return await self.authenticator.caller(request.scope)

    async def space(self, request: Request) -> Space:
        return self.host.space(await self.caller(request), self.protocol)

    def arguments(self, request: Request) -> TurnArguments:
        """What every turn of this protocol passes to `host.run` and `host.stream`."""
        return {"protocol": self.protocol, "seconds": request.scope.get("agentfn.seconds_left")}

    def seconds(self, request: Request) -> float:
        """As long as a turn may take, which is just under the platform's limit."""
        allowed = self.host.settings.turn_seconds
        return min(allowed, self.arguments(request).get("seconds") or allowed)

    def follow_limit(self, request: Request) -> FollowLimit:
        """Only a cloud's functions limit how long a request may last."""
        return FollowLimit(self.seconds(request) if self.host.settings.platform else None)

    def base_url(self, request: Request) -> str:
        """The app's address as clients reach it, with any prefix, and with no slash at the end."""
        origin = self.host.settings.public_url or f"{request.url.scheme}://{request.url.netloc}"
        prefix: str = request.scope.get("root_path", "").rstrip("/")
        return origin if origin.count("/") > 2 else origin + prefix
