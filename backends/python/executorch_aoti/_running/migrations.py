"""Earlier formats of export.json, as the present one."""

from collections.abc import Mapping
from typing import Any

from executorch_aoti._running import documents, settings

# Format 1 kept only the text around one message.
_ONE_MESSAGE = (
    "{% if messages | length != 1 or messages[0].role != 'user' %}"
    "{{ raise_exception('an earlier release exported this folder, for one message from a user. "
    "Export it again for a system prompt or more turns') }}{% endif %}"
    "{{ around | join(messages[0].content@) }}"
)


def decoding_from_1(old: Any) -> dict[str, Any] | None:
    if old is None:
        return None
    new: dict[str, Any] = documents.structure(Mapping[str, Any], old, "decoding")
    around = new.pop("chat", None)
    strips = documents.structure(bool, new.pop("strips_message", False), "decoding.strips_message")
    if around:
        new["templates"] = {"default": _ONE_MESSAGE.replace("@", " | trim" if strips else "")}
        new["variables"] = {"around": around}
    speech = {name: new.pop(name, None) for name in ("sample_rate", "start", "languages")}
    if speech["sample_rate"] is not None:
        new["speech"] = speech | {"start_for_language": speech["start"]}
    return new


def settings_from_1(decoding: Any, signature: Any) -> str:
    """Its programs have no settings of their own, and keep their cache in buffers."""
    vocabulary = signature.outputs[-1].shape[-1]
    return settings.text_of(
        [
            ("vocabulary", vocabulary),
            ("longest_step", decoding.longest_step),
            ("usual_length", decoding.max_length),
            ("context", decoding.max_length),
            ("repetition_penalty", decoding.repetition_penalty),
            ("ends", *(each for each in decoding.ends if each < vocabulary)),
            ("banned_at_first", *decoding.suppressed_at_first),
            *(("ban", each) for each in decoding.suppressed),
        ]
    )
