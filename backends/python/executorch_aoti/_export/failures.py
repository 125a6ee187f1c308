"""Whatever stops an export, as our own error with a fix. torch's error is kept as its cause."""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator

from torch import nn

from executorch_aoti._compat import inductor
from executorch_aoti._errors import Error, InternalError

_LONGEST_QUOTE = 700
_ELSE = "torch's own error, above, shows where. Write that step another way, or outside the model"

# torch gives most of these one type, so its words must tell them apart.
_FIXES = {
    r"Cache\b.* in output": (
        "A cache object cannot leave a program. Set use_cache=False in the model's config, or keep "
        "the cache in buffers"
    ),
    r"in output, which is not a known type": "Return tensors, in tuples, lists or dicts",
    r"(?i)constant .* is mutated|mutat.*(parameter|requires.grad)|leaf Variable": (
        "Only buffers may change. Register that tensor with register_buffer"
    ),
    r"not defined for option 'gpu-name'": (
        "This torch cannot compile for that GPU. Install again with `--machine` and its facts, or "
        "leave that architecture out"
    ),
    r"Constraints violated": "Narrow dynamic_shapes as torch suggests, or use Dim.AUTO",
    r"data-dependent|DataDependent": (
        "Python cannot branch or loop on a tensor's values here. Use torch.where or torch.cond"
    ),
    r"could not find kernel for|Could not run '": (
        "torch has no kernel for that operator on this device. Write that step another way"
    ),
    r"both a fallback and a decomp": (
        "The delegate lacks that operator with these options. Write that step another way"
    ),
    r"^Unsupported: ": "Strict tracing cannot follow this Python. Export with strict=False",
}
_RECURRENT = (
    "A recurrent layer is unrolled, so its length cannot be dynamic. Pad to one length, export a "
    "method for each, or export one step and keep the hidden state in a buffer"
)
_EXPERTS = "This way of routing tokens to experts loops over a tensor's values. "
_ANOTHER_ROUTING = 'Call model.set_experts_implementation("batched_mm")'
_EVERY_EXPERT = "Export a module that runs every expert, and masks the results"


@contextlib.contextmanager
def explained(models: Iterable[nn.Module] = ()) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        chain = list(_chain(error))
        if ours := next((each for each in chain if isinstance(each, Error)), None):
            raise type(ours)(str(ours)) from error
        text = f"{type(error).__name__}: {' '.join(str(error).split())}"
        if full := re.search("No space left on device|Disk quota exceeded", text):
            raise Error(f"the model could not be exported: {full[0]}. {_making_room()}") from error
        layers = [layer for model in models for layer in model.modules()]
        quote = text[:_LONGEST_QUOTE].rstrip(". ")
        fix = _fix(text, layers)
        kind = InternalError if fix == _ELSE else Error
        raise kind(f"the model could not be exported. {fix}. {quote}") from error


def _making_room() -> str:
    return (
        f"An export writes to its folder, to the compiler's cache {inductor.cache_folder()}, and "
        f"to {tempfile.gettempdir()}. Free some space, or set TORCHINDUCTOR_CACHE_DIR and TMPDIR"
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _fix(text: str, layers: list[nn.Module]) -> str:
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in layers)
    if is_recurrent and "Constraints violated" in text and "specialized" in text:
        return _RECURRENT
    has_experts = any(re.search("(?i)expert|moe", type(layer).__name__) for layer in layers)
    if has_experts and re.search("data-dependent|DataDependent|grouped_mm", text):
        # transformers gives this attribute to the experts whose routing can be chosen.
        has_a_choice = any(hasattr(layer, "has_gate") for layer in layers)
        return _EXPERTS + (_ANOTHER_ROUTING if has_a_choice else _EVERY_EXPERT)
    return next((fix for words, fix in _FIXES.items() if re.search(words, text)), _ELSE)
