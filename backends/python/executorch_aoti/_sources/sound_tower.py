"""The part of a language model that hears, as a method that gives a window's embeddings."""

import base64
import dataclasses
import io
import sys
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from executorch_aoti._errors import InputError
from executorch_aoti._running import placeholders
from executorch_aoti._running.records import Decoding, Hearing
from executorch_aoti._running.speech import dictation, hearing
from executorch_aoti._running.text import templates
from executorch_aoti._sources import chat
from executorch_aoti._sources.recipe import TEXT_ONLY, Methods, SeenProbe
from executorch_aoti._sources.whisper import Spectrogram

KINDS = ("voxtral",)
_WORST_FEATURE = 1e-2  # The quietest levels are mostly rounding.


class SoundTower(nn.Module):
    together = 0

    def __init__(self, model: Any, processor: Any, tokenizer: Any) -> None:
        super().__init__()
        if not (hasattr(processor, "feature_extractor") and tokenizer and tokenizer.chat_template):
            lack = "preprocessor_config.json and tekken.json"
            raise InputError(f"the model needs its {lack} to take sound. {TEXT_ONLY}")
        self.model, self.processor, self.tokenizer = model, processor, tokenizer
        extractor, self.template = processor.feature_extractor, tokenizer.chat_template
        self.spectrogram = Spectrogram(extractor).to(model.device).eval()
        self.silence = torch.zeros(1, extractor.feature_size, extractor.nb_max_frames)
        with torch.no_grad():
            count, self.width = self(self.silence.to(model.device)).shape
        self.hearing = Hearing(
            marker=tokenizer.convert_ids_to_tokens(model.config.audio_token_id),
            opening="[BEGIN_AUDIO]",
            token=model.config.audio_token_id,
            tokens_of_a_tile=count,
            sample_rate=extractor.sampling_rate,
            hop_length=extractor.hop_length,
            frames=extractor.nb_max_frames,
            margin=extractor.n_fft // 2,
        )
        for windows in (0.1, 1, 1.2):
            self._refuse_other_inputs(windows)

    def forward(self, features: Tensor) -> Tensor:
        heard = self.model.get_audio_features(features.to(self.model.dtype), return_dict=True)
        embeddings: Tensor = heard.pooler_output
        return embeddings.float()

    def methods(self) -> Methods:
        own, device = self.hearing, self.model.device
        samples = torch.from_numpy(_hum(own.frames * own.hop_length + 2 * own.margin))
        return {
            hearing.LEVELS: (self.spectrogram, (samples.to(device),)),
            hearing.HEAR: (self, (self.silence.to(device),)),
        }

    def added_to(self, decoding: Decoding) -> Decoding:
        return dataclasses.replace(decoding, hearing=self.hearing)

    def _inputs(self, windows: float, is_transcribed: bool) -> tuple[Any, list[int], Tensor]:
        """The processor's, and our own tokens and tiles."""
        import soundfile

        own, device = self.hearing, self.model.device
        samples = _hum(int(windows * own.frames * own.hop_length))
        soundfile.write(file := io.BytesIO(), samples, own.sample_rate, format="wav")
        samples = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0]
        # For a path, some releases of transformers need librosa.
        sound = {"type": "audio", "base64": base64.b64encode(file.getvalue()).decode()}
        parts = [sound, {"type": "text", "text": "What is that?"}]
        messages = [{"role": "user", "content": parts[: 1 if is_transcribed else 2]}]
        if is_transcribed:
            how = {"language": "en", "sampling_rate": own.sample_rate, "format": ["wav"]}
            theirs = self.processor.apply_transcription_request([samples], "", **how)
        else:
            theirs = self.processor.apply_chat_template(messages)

        def levels(window: Any) -> list[Any]:
            return [self.spectrogram(torch.from_numpy(window).to(device)).numpy(force=True)]

        text, tiles = hearing.laid_out(own, levels, iter([samples]), sys.maxsize // len(samples))
        prompt = templates.render(self.added_to(chat.decoding_of(self.tokenizer, None)), messages)
        prompt = placeholders.expanded(own, prompt, [text])
        prompt += dictation.request("en") * is_transcribed
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False)
        return theirs.to(device), tokens, torch.from_numpy(numpy.concatenate(tiles)).to(device)

    def _refuse_other_inputs(self, windows: float) -> None:
        theirs, tokens, tiles = self._inputs(windows, is_transcribed=windows == 1)
        features = theirs["input_features"]
        is_same = tokens == theirs["input_ids"][0].tolist() and tiles.shape == features.shape
        if not (is_same and (tiles - features).abs().max() <= _WORST_FEATURE):
            raise InputError(
                f"{type(self.processor).__name__} prepares sound in a way that cannot be "
                f"exported, such as with dither or in other windows. {TEXT_ONLY}"
            )

    @torch.no_grad()
    def probe(self) -> SeenProbe:
        theirs, tokens, tiles = self._inputs(0.1, is_transcribed=False)
        inputs = {**theirs, "input_features": tiles.to(self.model.dtype)}
        logits = self.model(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1].float()
        return SeenProbe(torch.tensor(tokens), tiles, logits)


def _hum(length: int) -> Any:
    """A rising tone over faint noise."""
    noise = numpy.random.default_rng(0).normal(size=length)
    return (0.3 * numpy.sin(numpy.arange(length) ** 1.2 / 50) + noise / 100).astype("float32")
