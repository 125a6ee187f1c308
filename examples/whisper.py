"""Transcribe English speech with Whisper-tiny: an encoder and a decoder in one program.

The encoder leaves its keys and values in buffers that the decoder reads, so they never leave the
device. Needs transformers, and a 16-bit WAV file of up to 30 seconds.
"""

import argparse
import wave
from typing import Any

import executorch_aoti
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperConfig, WhisperForConditionalGeneration, WhisperProcessor

NAME = "openai/whisper-tiny"
SAMPLE_RATE = 16000
MAX_TOKENS = 128
PROMPT = [50258, 50259, 50359, 50363]  # Start, English, transcribe, no timestamps.
END = 50257


def split_heads(states: Tensor, attention: Any) -> Tensor:
    return states.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


class Memory(nn.Module):
    """The keys and values of one attention."""

    def __init__(self, attention: Any, length: int) -> None:
        super().__init__()
        self.attention = attention
        shape = (1, attention.num_heads, length, attention.head_dim)
        self.keys = nn.Buffer(torch.zeros(shape))
        self.values = nn.Buffer(torch.zeros(shape))

    def write(self, states: Tensor, positions: Tensor) -> None:
        attention = self.attention
        self.keys.index_copy_(2, positions, split_heads(attention.k_proj(states), attention))
        self.values.index_copy_(2, positions, split_heads(attention.v_proj(states), attention))

    def read(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        queries = split_heads(self.attention.q_proj(states), self.attention)
        found = functional.scaled_dot_product_attention(queries, self.keys, self.values, mask)
        return self.attention.out_proj(found.transpose(1, 2).flatten(2))


class Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.model.encoder
        length = model.config.max_source_positions
        self.audio = nn.ModuleList(
            Memory(layer.encoder_attn, length) for layer in model.model.decoder.layers
        )

    def forward(self, features: Tensor) -> Tensor:
        states = self.encoder(features).last_hidden_state
        for memory in self.audio:
            memory.write(states, torch.arange(states.shape[1], device=states.device))
        return states


class Decoder(nn.Module):
    def __init__(self, model: Any, encoder: Encoder) -> None:
        super().__init__()
        self.decoder, self.head, self.audio = model.model.decoder, model.proj_out, encoder.audio
        self.text = nn.ModuleList(
            Memory(layer.self_attn, MAX_TOKENS) for layer in self.decoder.layers
        )

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        states = self.decoder.embed_tokens(token) + self.decoder.embed_positions.weight[position]
        visible = torch.arange(MAX_TOKENS, device=position.device) <= position[:, None]
        for layer, text, audio in zip(self.decoder.layers, self.text, self.audio, strict=True):
            normed = layer.self_attn_layer_norm(states)
            text.write(normed, position)
            states = states + text.read(normed, visible)
            states = states + audio.read(layer.encoder_attn_layer_norm(states))
            states = states + layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(states))))
        return self.head(self.decoder.layer_norm(states))[:, -1]


def load_model(pretrained: bool = True) -> Any:
    if pretrained:
        return WhisperForConditionalGeneration.from_pretrained(NAME).eval()
    return WhisperForConditionalGeneration(WhisperConfig()).eval()  # The default sizes are tiny's.


def methods(model: Any) -> dict[str, tuple[nn.Module, tuple[Tensor, ...]]]:
    encoder = Encoder(model)
    return {
        "encoder": (encoder, (torch.randn(1, 80, 3000),)),
        "decoder": (Decoder(model, encoder), (torch.tensor([PROMPT[:1]]), torch.tensor([0]))),
    }


def read_features(path: str) -> Tensor:
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} must hold 16-bit samples. Convert it, as with sox -b 16")
        samples = torch.frombuffer(bytearray(file.readframes(-1)), dtype=torch.int16) / 32768
        mono = samples.view(-1, file.getnchannels()).mean(1)[None, None]
        scale = SAMPLE_RATE / file.getframerate()
    audio = functional.interpolate(mono, scale_factor=scale, mode="linear").flatten().numpy()
    processor = WhisperProcessor.from_pretrained(NAME)
    return processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features


def transcribe(module: executorch_aoti.Module, features: Tensor) -> str:
    module.method("encoder")(features)
    decode, tokens = module.method("decoder"), list(PROMPT)
    for position in range(MAX_TOKENS):
        (logits,) = decode(torch.tensor([[tokens[position]]]), torch.tensor([position]))
        if position == len(tokens) - 1:
            tokens.append(int(logits.argmax()))
        if tokens[-1] == END:
            break
    return WhisperProcessor.from_pretrained(NAME).decode(tokens, skip_special_tokens=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", default="out/whisper")
    arguments = parser.parse_args()

    features = read_features(arguments.wav)
    path = executorch_aoti.export(methods(load_model()), arguments.out, device=arguments.device)
    print(transcribe(executorch_aoti.load(path), features))


if __name__ == "__main__":
    main()
