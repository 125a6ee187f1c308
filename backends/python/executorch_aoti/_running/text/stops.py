"""Text that is held back while it may be the start of a marker."""

from collections.abc import Sequence

from executorch_aoti._errors import InputError


def checked(stop: str | Sequence[str] | None) -> list[str]:
    stops = [] if stop is None else stop if isinstance(stop, list | tuple) else [stop]
    texts = [each for each in stops if isinstance(each, str) and each]
    if len(texts) < len(stops):
        raise InputError(f"stop cannot be {stop!r:.80}. Give texts that are not empty")
    return texts


class Until:
    """Passes text on up to the first marker. From then on `found` is all the rest, with it."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._markers, self._held = markers, ""
        self.found = ""

    def add(self, piece: str) -> str:
        if self.found:
            self.found += piece
            return ""
        text = self._held + piece
        if places := [at for each in self._markers if (at := text.find(each)) >= 0]:
            self._held, self.found = "", text[min(places) :]
            return text[: min(places)]
        begun = (
            at for at in range(len(text)) if any(m.startswith(text[at:]) for m in self._markers)
        )
        cut = next(begun, len(text))
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> str:
        held, self._held = self._held, ""
        return held
