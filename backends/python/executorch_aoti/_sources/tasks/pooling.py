"""From the states of tokens to one vector, through sentence-transformers' modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from executorch_aoti._errors import InputError
from executorch_aoti._sources import loading
from executorch_aoti._sources.checkpoint import Checkpoint
from executorch_aoti._sources.tasks import sentences
from executorch_aoti._sources.tasks.sentences import Stage

_VECTOR = "sentence_embedding"
_ENDS = ("module_input_name", "module_output_name")
_WIDTHS = ("word_embedding_dimension", "embedding_dimension")
# The older form of a config has a flag for each mode. Their vectors are joined in this order.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


def _mean(states: Tensor, weights: Tensor, power: float = 1) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9) ** power


def _places(mask: Tensor) -> Tensor:
    """From 1 at the first token, or 0 where it is masked. Padding may come before the tokens."""
    return mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)[:, None]


def _first(states: Tensor, mask: Tensor) -> Tensor:
    return states.gather(1, mask.argmax(1, keepdim=True).expand(-1, 1, states.shape[2]))[:, 0]


def _last(states: Tensor, mask: Tensor) -> Tensor:
    places = _places(mask)
    return _mean(states, mask * (places == places.amax(1, keepdim=True)))


# Each takes the states, and a mask that has a last axis of one.
_MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": _first,
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask, 0.5),
    "weightedmean": lambda states, mask: _mean(states, _places(mask)),
    "lasttoken": _last,
}


class Pool(nn.Module):
    def __init__(self, checkpoint: Checkpoint, stages: Sequence[Stage]) -> None:
        super().__init__()
        first, *rest = stages
        if first.kind != "Pooling":
            sentences.refuse(f"module {first.type}")
        config = _config(checkpoint, first, "pooling_mode", "include_prompt", *_FLAGS, *_WIDTHS)
        flagged = [mode for flag, mode in _FLAGS.items() if config.get(flag)]
        named = config.get("pooling_mode") or flagged or "mean"
        self.modes = named if isinstance(named, list) else [named]
        for mode in self.modes:
            if str(mode) not in _MODES:
                sentences.refuse(f"pooling mode {mode!r}")
        self.includes_prompt = bool(config.get("include_prompt", True))
        self.after = nn.Sequential(*(_module(checkpoint, each) for each in rest))

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask[..., None].to(states.dtype)
        vector: Tensor = self.after(torch.cat([_MODES[m](states, mask) for m in self.modes], -1))
        return vector


class _Dense(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        self.activation_function = _activation(config.get("activation_function", "torch.nn.Tanh"))
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, vector: Tensor) -> Tensor:
        result: Tensor = self.activation_function(self.linear(vector))
        return result if self.residual is None else result + self.residual(vector)


class _LayerNorm(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, vector: Tensor) -> Tensor:
        result: Tensor = self.norm(vector)
        return result


class _Normalize(nn.Module):
    def forward(self, vector: Tensor) -> Tensor:
        return functional.normalize(vector, dim=-1)


def _activation(path: str) -> nn.Module:
    kind = getattr(nn, path.rpartition(".")[2], None)
    if not (path.startswith("torch.nn.") and isinstance(kind, type)):
        sentences.refuse(f"activation {path}")
    activation: nn.Module = kind()
    return activation


def _config(checkpoint: Checkpoint, stage: Stage, *known: str) -> Mapping[str, Any]:
    name = f"{stage.path}/config.json"
    config: Mapping[str, Any] = sentences.read(checkpoint, name)
    if known and not config:
        raise InputError(f"{checkpoint.name} lacks {name}. Copy all its files")
    unusual = {key: v for key, v in config.items() if not (key in _ENDS and v == _VECTOR)}
    sentences.refuse_others(unusual, known, f"the module {stage.kind}")
    return config


def _module(checkpoint: Checkpoint, stage: Stage) -> nn.Module:
    if stage.kind == "Dropout":
        return nn.Identity()
    if stage.kind == "Normalize":
        _config(checkpoint, stage)
        return _Normalize()
    if stage.kind == "Dense":
        known = "in_features", "out_features", "bias", "activation_function", "use_residual"
        return _trained(checkpoint, stage, _Dense, known)
    if stage.kind != "LayerNorm":
        sentences.refuse(f"module {stage.type}")
    return _trained(checkpoint, stage, _LayerNorm, ["dimension"])


def _trained(
    checkpoint: Checkpoint, stage: Stage, kind: Callable[[Any], nn.Module], known: Sequence[str]
) -> nn.Module:
    safe = checkpoint.file(f"{stage.path}/model.safetensors")
    if not (path := safe or checkpoint.file(f"{stage.path}/pytorch_model.bin")):
        raise InputError(f"{checkpoint.name} has no weights in {stage.path}. Copy all its files")
    with loading.reading(checkpoint, stage.path):
        module = kind(_config(checkpoint, stage, *known))
        module.load_state_dict(
            load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
        )
    return module.requires_grad_(False)
