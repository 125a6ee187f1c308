"""What a request gets: a reply that is still to be computed, or a refusal."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from starlette.responses import Response

from executorch_aoti._running.answers import Answer

Document = dict[str, Any]

_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


@dataclasses.dataclass(frozen=True)
class Reply:
    """Both ways to compute it block. It has `events` if the client asked for a stream."""

    answers: Sequence[Answer]
    whole: Callable[[], Document | str]
    events: Iterator[Document | str] | None


class Refusal(Exception):
    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.field = status, field

    def document(self) -> Document:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _KINDS.get(self.status, usual)
        return {"error": {"message": str(self), "type": kind, "param": self.field, "code": None}}

    def response(self) -> Response:
        headers = _HEADERS.get(self.status)
        return Response(json.dumps(self.document()), self.status, headers, "application/json")


def unsupported(field: str, fix: str = "Leave it out") -> Refusal:
    return Refusal(400, f"this value of {field} is not supported. {fix}", field)
