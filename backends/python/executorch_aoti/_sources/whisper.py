"""Whisper, from samples to logits. What the encoder heard stays on the device, in buffers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import cache_utils

from executorch_aoti._sources import caches, whisper_config
from executorch_aoti._sources.recipe import Recipe, checked_length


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
        """The logarithms of the levels. It takes half a frame's width more on each side."""
        frames = samples[None].unfold(1, self.width, self.hop)[:, :-1]
        real, imaginary = (frames @ self.waves).chunk(2, -1)
        return ((real**2 + imaginary**2) @ self.filters).clamp(min=1e-10).log10().transpose(1, 2)


class Encoder(nn.Module):
    def __init__(self, model: Any, heard: nn.ModuleList) -> None:
        super().__init__()
        self.model: Any = model.model
        self.heard: Any = heard

    def forward(self, features: Tensor) -> Tensor:
        states: Tensor = self.model.encoder(features.to(self.model.dtype))[0]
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


class SoundEncoder(Encoder):
    """For a sound of one window, from a caller that has no spectrogram."""

    def __init__(self, model: Any, heard: nn.ModuleList, spectrogram: Spectrogram) -> None:
        super().__init__(model, heard)
        self.spectrogram = spectrogram

    def features(self, samples: Tensor) -> Tensor:
        margins = (self.spectrogram.width // 2,) * 2
        levels = self.spectrogram(functional.pad(samples[None], margins, mode="reflect")[0])
        return torch.maximum(levels, levels.max() - 8) / 4 + 1

    def forward(self, samples: Tensor) -> Tensor:
        return super().forward(self.features(samples))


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
    decoding = whisper_config.decoding_of(
        model, extractor, checked_length(max_length, limit, limit)
    )
    first = whisper_config.first_token(model)

    def step(position: int) -> tuple[Tensor, Tensor]:
        return torch.tensor([[first]], device=device), torch.tensor([position], device=device)

    one_frame = torch.zeros(1, 1, config.d_model, dtype=model.dtype, device=device)
    filled = caches.filled_by(
        model.model.decoder, input_ids=step(0)[0], encoder_hidden_states=one_frame
    )
    # Both attentions have one shape.
    said = caches.memories_like(filled.self_attention_cache, decoding.max_length)
    heard = caches.memories_like(filled.self_attention_cache, config.max_source_positions)
    spectrogram = Spectrogram(extractor).to(device).eval()
    from_sound = SoundEncoder(model, heard, spectrogram).eval()
    length = extractor.n_samples + spectrogram.width // 2 * 2
    noise = torch.randn(length, generator=torch.Generator().manual_seed(0)).to(device) / 10
    sound = noise[: extractor.n_samples].clone()
    methods: dict[str, tuple[nn.Module, tuple[Tensor, ...]]] = {
        "spectrogram": (spectrogram, (noise,)),
        "encode_features": (
            Encoder(model, heard).eval(),
            (from_sound.features(sound).contiguous(),),
        ),
        "encode": (from_sound, (sound,)),
        "decode": (Decoder(model, said, heard).eval(), step(0)),
    }
    calls = [*((name, inputs) for name, (_, inputs) in methods.items()), ("decode", step(1))]
    return Recipe({"model": methods}, calls, decoding=decoding)
