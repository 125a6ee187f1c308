"""Models such as wav2vec 2 and HuBERT, from samples to the logits of each frame."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from executorch_aoti._errors import InputError
from executorch_aoti._running.tasks.recognition import SpeechRecognition, Spelling
from executorch_aoti._sources import encoders, loading
from executorch_aoti._sources.recipe import Recipe
from executorch_aoti._sources.tasks import common

_LONGEST_SECONDS = 300
_MARKS = (".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re")


class _Hearing(nn.Module):
    def __init__(self, model: Any, normalizes: bool) -> None:
        super().__init__()
        self.model: Any = model
        self.normalizes = normalizes

    def prepared(self, samples: Tensor) -> Tensor:
        if not self.normalizes:
            return samples
        centred = samples - samples.mean()
        return centred / (centred.square().mean() + 1e-7).sqrt()

    def forward(self, samples: Tensor) -> Tensor:
        logits: Tensor = self.model(self.prepared(samples).to(self.model.dtype)).logits
        return logits.float()


@torch.no_grad()
def recipe(model: Any, tokenizer: Any, extractor: Any) -> Recipe:
    if tokenizer is None or extractor is None:
        raise InputError(
            "the model lacks its vocab.json or its preprocessor_config.json. Save its processor "
            "beside it"
        )
    rate, hop = extractor.sampling_rate, model.config.inputs_to_logits_ratio
    hearing = _Hearing(model, extractor.do_normalize).eval()
    noise = torch.randn(1, rate, generator=encoders.seeded()) / 10 + 0.01
    values = extractor(noise[0].numpy(), sampling_rate=rate, return_tensors="pt")["input_values"]
    spelling = _spelling(tokenizer, model.config.vocab_size)
    frames = torch.randint(len(spelling.tokens), (500,), generator=encoders.seeded()).tolist()
    frames += [tokenizer.pad_token_id, frames[-1], frames[-1]]
    for part, matches in (
        (extractor, common.agree(hearing.prepared(noise), values, torch.float32)),
        (tokenizer, spelling.text(frames) == tokenizer.decode(frames)),
    ):
        if not matches:
            raise InputError(f"{type(part).__name__} cannot be matched. {loading.OWN_FUNCTION}")
    # Two frames, since a size of one would be traced as a case of its own.
    count = model._get_feat_extract_output_lengths
    shortest = next(each for each in itertools.count(hop, hop // 8 or 1) if count(each) >= 2)
    longest = _LONGEST_SECONDS * rate
    sizes = {1: Dim.DYNAMIC(min=shortest, max=longest)}
    noise = noise.to(model.device)
    shorter = noise[:, : max(shortest, rate // 3)].clone()
    forward = common.Part(hearing, {"samples": noise}, sizes, [(shorter,)])
    settings = SpeechRecognition.Settings(spelling, rate, hop, shortest, longest)
    return common.recipe_of({"forward": forward}, SpeechRecognition.record(settings))


def _spelling(tokenizer: Any, size: int) -> Spelling:
    special = {tokenizer.pad_token: "", getattr(tokenizer, "word_delimiter_token", None): " "}
    return Spelling(
        [special.get(each, each) for each in tokenizer.convert_ids_to_tokens(list(range(size)))],
        lowers=bool(getattr(tokenizer, "do_lower_case", False)),
        mends=_MARKS if tokenizer.clean_up_tokenization_spaces else (),
    )
