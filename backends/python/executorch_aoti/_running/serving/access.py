"""Who may use the server."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from executorch_aoti._running.serving.replies import Refusal

_HOST = r"(?:\[([0-9a-f:.]+)\]|([\w.]+))(?::\d+)?"
_OPEN_PATH = "/health"  # A load balancer has no key.


def _is_local(pattern: str, text: str) -> bool:
    found = re.fullmatch(pattern, text.lower())
    name = found and (found[1] or found[2])
    try:
        return name == "localhost" or ipaddress.ip_address(name or "").is_loopback
    except ValueError:
        return False


class Guard:
    """A web page can reach loopback through its visitor's browser. Host or Origin gives it away."""

    def __init__(self, app: ASGIApp, key: str | None, is_loopback: bool) -> None:
        self._app, self._key, self._is_loopback = app, key, is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"])
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> Refusal | None:
        for name, pattern in (("Host", _HOST), ("Origin", f"https?://{_HOST}")):
            if self._is_loopback and not all(_is_local(pattern, v) for v in headers.getlist(name)):
                fix = "Use localhost or 127.0.0.1, or serve with --host and --api-key"
                return Refusal(403, f"the request's {name} is not this machine. {fix}")
        if self._key is None or path == _OPEN_PATH:
            return None
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self._key.encode()):
            return None
        return Refusal(401, "the API key is wrong or absent. Send it as Authorization: Bearer KEY")
