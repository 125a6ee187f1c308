"""Images and sound in a message. They come in the request: it can name no address and no file."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from executorch_aoti._running import documents
from executorch_aoti._running.serving.replies import Refusal

_DATA_URL = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)


def decoded(part: Any, field: str) -> Any:
    """As `Generator.chat` takes it."""
    kind = part.get("type") if isinstance(part, dict) else None
    if kind == "image_url":
        url, place = _member(part, field, kind, "url")
        if not (head := _DATA_URL.match(url)):
            fix = "Send the image itself, as data:image/png;base64,..."
            raise Refusal(
                400, f"{place} is no data URL, and the server fetches nothing. {fix}", place
            )
        return {"type": "image", "data": _from_base64(url[head.end() :], place)}
    if kind == "input_audio":
        return {"type": "audio", "data": _from_base64(*_member(part, field, kind, "data"))}
    if kind not in (None, "text"):  # Those of chat templates may hold a path.
        raise documents.Fault(f"{field}.type", 'must be "text", "image_url" or "input_audio"')
    return part


def _member(part: Mapping[str, Any], field: str, kind: str, name: str) -> tuple[str, str]:
    inner = documents.structure(Mapping[str, Any], part.get(kind), f"{field}.{kind}")
    place = f"{field}.{kind}.{name}"
    return documents.structure(str, inner.get(name), place), place


def _from_base64(text: str, field: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise documents.Fault(field, "is not base64") from None
