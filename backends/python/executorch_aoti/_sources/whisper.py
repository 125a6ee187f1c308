"""Whisper, from samples to logits. What the encoder heard stays on the device, in buffers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import cache_utils

from executorch_aoti._running.records import Decoding
from executorch_aoti._sources import caches, language
from executorch_aoti._sources.recipe import Recipe


class Spectrogram(nn.Module):
    """As the feature extractor's, so that running needs none."""

    waves: Tensor
    filters: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.width, self.hop = extractor.n_fft, extractor.hop_length
        window = torch.hann_window(self.width, dtype=torch.float64)
        waves = torch.view_as_real(torch.fft.rfft(window.diag())).transpose(1, 2).flatten(1)
        self.register_buffer("waves", waves.float())
        self.register_buffer("filters", torch.tensor(extractor.mel_filters, dtype=torch.float32))

    def forward(self, samples: Tensor) -> Tensor:
        padded = functional.pad(samples[None], (self.width // 2,) * 2, mode="reflect")
        real, imaginary = (padded.unfold(1, self.width, self.hop)[:, :-1] @ self.waves).chunk(2, -1)
        levels = ((real**2 + imaginary**2) @ self.filters).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) / 4 + 1).transpose(1, 2)


class Encoder(nn.Module):
    def __init__(self, model: Any, extractor: Any, heard: nn.ModuleList) -> None:
        super().__init__()
        self.model: Any = model.model
        self.heard: Any = heard
        self.spectrogram = Spectrogram(extractor).to(model.device)

    def forward(self, samples: Tensor) -> Tensor:
        states: Tensor = self.model.encoder(self.spectrogram(samples).to(self.model.dtype))[0]
        for layer, memory in zip(self.model.decoder.layers, self.heard, strict=True):
            attention = layer.encoder_attn
            for buffer, linear in (
                (memory.keys, attention.k_proj),
                (memory.values, attention.v_proj),
            ):
                buffer.copy_(
                    linear(states).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
                )
        return states.float()


class Decoder(nn.Module):
    def __init__(self, model: Any, said: nn.ModuleList, heard: nn.ModuleList) -> None:
        super().__init__()
        self.decoder, self.head = model.model.decoder, model.proj_out
        self.said, self.heard = said, heard
        self.keyword = caches.keyword_of(self.decoder)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        said, empty = caches.cache_at(positions, self.said), cache_utils.Cache(layers=[])
        cache = cache_utils.EncoderDecoderCache(said, empty)
        cache.cross_attention_cache = caches.cache_at(positions, self.heard)
        cache.is_updated = dict.fromkeys(range(len(self.heard)), True)
        states = self.decoder(
            tokens,
            position_ids=positions[None],
            # It only has to be there: the cache has the rest.
            encoder_hidden_states=torch.empty(0),
            use_cache=True,
            **{self.keyword: cache},
        )[0]
        logits: Tensor = self.head(states[:, -1])
        return logits.float()


def recipe(model: Any, extractor: Any, max_length: int | None) -> Recipe:
    config, device = model.config, model.device
    limit = config.max_target_positions
    length = language.checked_length(max_length, limit, limit)
    start, languages = _start(model)

    def step(position: int) -> tuple[Tensor, Tensor]:
        return torch.tensor([start[:1]], device=device), torch.tensor([position], device=device)

    one_frame = torch.zeros(1, 1, config.d_model, dtype=model.dtype, device=device)
    filled = caches.filled_by(
        model.model.decoder, input_ids=step(0)[0], encoder_hidden_states=one_frame
    )
    # Both attentions have one shape.
    said = caches.memories_like(filled.self_attention_cache, length)
    heard = caches.memories_like(filled.self_attention_cache, config.max_source_positions)
    noise = torch.randn(extractor.n_samples, generator=torch.Generator().manual_seed(0))
    sound = (noise.to(device) / 10,)
    methods = {
        "encode": (Encoder(model, extractor, heard).eval(), sound),
        "decode": (Decoder(model, said, heard).eval(), step(0)),
    }
    decoding = Decoding(
        max_length=length,
        longest_step=1,
        start=start,
        languages=languages,
        sample_rate=extractor.sampling_rate,
        **language.rules(model),
    )
    calls = [("encode", sound), ("decode", step(0)), ("decode", step(1))]
    return Recipe({"model": methods}, calls, decoding)


def _start(model: Any) -> tuple[list[int | None], dict[str, int]]:
    """The tokens that ask for a transcript without timestamps, and each language's."""
    config = model.generation_config
    named = getattr(config, "lang_to_id", None) or {}
    languages = {name.strip("<|>"): token for name, token in named.items()}
    task = [None, config.task_to_id["transcribe"]] if languages else []
    untimed = getattr(config, "no_timestamps_token_id", None)
    return [model.config.decoder_start_token_id, *task, *([untimed] if untimed else [])], languages
