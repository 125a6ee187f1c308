"""sentence-transformers' files. Each thing in them is applied, or refused by name."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from executorch_aoti._errors import InputError
from executorch_aoti._running import documents
from executorch_aoti._sources.checkpoint import Checkpoint

_MODULES = "modules.json"
_MODEL = "config_sentence_transformers.json"
_ENCODERS = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_KNOWN = {"max_seq_length", "do_lower_case", "unpad_inputs", "module_output_name"}
_USUAL: dict[str, list[Any]] = {
    "transformer_task": ["feature-extraction", "sequence-classification"],
    "modality_config": [
        {"text": {"method": "forward", "method_output_name": name}}
        for name in ("last_hidden_state", "logits")
    ],
}


@dataclasses.dataclass(frozen=True)
class Stage:
    """One of the modules that modules.json lists."""

    type: str
    path: str = ""
    idx: Any = None
    name: Any = None
    kwargs: Any = None

    @property
    def kind(self) -> str:
        is_own = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if is_own else self.type


@dataclasses.dataclass(frozen=True)
class Sentences:
    """By default, what holds for a model that has none of the files."""

    stages: Sequence[Stage] = ()  # Those after the transformer.
    max_seq_length: int | None = None
    do_lower_case: bool | None = None
    prompts: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    default_prompt_name: str | None = None
    truncate_dim: int | None = None
    activation_fn: str | None = None


def refuse(what: str) -> NoReturn:
    raise InputError(
        f"sentence-transformers' {what} cannot be applied, and the results would differ without "
        "it. Write a function that returns the whole model and its inputs, and export "
        "file.py:function"
    )


def read(checkpoint: Checkpoint, name: str, kind: Any = Mapping[str, Any]) -> Any:
    """Empty if there is no such file."""
    document = checkpoint.document(name)
    return structured(kind, document, name) if document else {}


def structured(kind: Any, value: Any, file: str) -> Any:
    try:
        return documents.structure(kind, value)
    except documents.Fault as fault:
        raise InputError(f"{file} is not valid: {fault}. Correct it") from None


def refuse_others(config: Mapping[str, Any], known: Collection[str], owner: str) -> None:
    for name, value in config.items():
        if value and name not in known and value not in _USUAL.get(name, ()):
            refuse(f"{name}={value!r:.80} of {owner}")


def stages_of(checkpoint: Checkpoint) -> Sequence[Stage]:
    return read(checkpoint, _MODULES, Sequence[Stage]) or ()


def sentences_of(checkpoint: Checkpoint | None) -> Sentences:
    if checkpoint is None or not (stages := stages_of(checkpoint)):
        return Sentences()
    if stages[0].kind != "Transformer" or stages[0].path not in ("", "."):
        refuse(f"module {stages[0].type} in {stages[0].path or '.'!r}")
    own = (read(checkpoint, f"sentence_{each}_config.json") for each in _ENCODERS)
    encoder: Mapping[str, Any] = next(filter(None, own), {})
    refuse_others(encoder, _KNOWN, "the module Transformer")
    given = {**read(checkpoint, _MODEL), **encoder}
    names = {each.name for each in dataclasses.fields(Sentences)}
    found = structured(Sentences, {n: given[n] for n in names & given.keys()}, _MODEL)
    if found.default_prompt_name not in (None, "query", "document", *found.prompts):
        raise InputError(f"{_MODEL} has no prompt {found.default_prompt_name!r}. Correct it")
    return Sentences(**vars(found) | {"stages": stages[1:]})
