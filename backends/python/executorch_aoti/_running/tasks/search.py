"""The choice of an encoder-decoder's tokens: greedy, or with beams. It follows `generate`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy

# From each beam's newest token, the beam that each continues, and the position, to logits.
Step = Callable[[Sequence[int], Sequence[int], int], Any]


@dataclasses.dataclass(frozen=True)
class Rules:
    """They have the names of a generation config."""

    decoder_start_token_id: int
    eos_token_id: Sequence[int]
    max_new_tokens: int
    min_new_tokens: int = 0
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    encoder_no_repeat_ngram_size: int = 0
    forced_bos_token_id: int | None = None
    forced_eos_token_id: Sequence[int] = ()
    bad_words_ids: Sequence[Sequence[int]] = ()
    suppress_tokens: Sequence[int] = ()
    renormalize_logits: bool = False

    def applied(self, scores: Any, said: list[int], prompt: list[int]) -> Any:
        """`said` begins with the start token."""
        scores, written = scores.copy(), len(said) - 1
        seen, penalty = scores[said], self.repetition_penalty
        scores[said] = numpy.where(seen < 0, seen * penalty, seen / penalty)
        phrases = [
            *_ngrams(said, self.no_repeat_ngram_size),
            *_ngrams(prompt, self.encoder_no_repeat_ngram_size),
            *self.bad_words_ids,
        ]
        banned = [last for *first, last in phrases if not first or said[-len(first) :] == first]
        scores[
            [*banned, *(self.eos_token_id if written < self.min_new_tokens else ())]
        ] = -numpy.inf
        if forced := self._forced(written):
            scores[:] = -numpy.inf
            scores[forced] = 0
        scores[list(self.suppress_tokens)] = -numpy.inf
        return _logarithms(scores) if self.renormalize_logits else scores

    def _forced(self, written: int) -> list[int]:
        if written == self.max_new_tokens - 1 and self.forced_eos_token_id:
            return list(self.forced_eos_token_id)
        return [] if written or self.forced_bos_token_id is None else [self.forced_bos_token_id]

    def has_ended(self, said: list[int]) -> bool:
        return len(said) > self.max_new_tokens or said[-1] in self.eos_token_id


def _ngrams(tokens: list[int], size: int) -> list[list[int]]:
    return [tokens[at : at + size] for at in range(len(tokens) - size + 1)] if size else []


def _logarithms(logits: Any) -> Any:
    shifted = logits - logits.max()
    return shifted - numpy.log(numpy.exp(shifted).sum())


def answer(step: Step, rules: Rules, prompt: list[int]) -> list[int]:
    """Without the start token."""
    if not rules.max_new_tokens:
        return []
    return (_greedy if rules.num_beams == 1 else _with_beams)(step, rules, prompt)[1:]


def _greedy(step: Step, rules: Rules, prompt: list[int]) -> list[int]:
    said = [rules.decoder_start_token_id]
    while len(said) == 1 or not rules.has_ended(said):
        logits = step(said[-1:], [0], len(said) - 1)[0]
        said.append(int(rules.applied(logits, said, prompt).argmax()))
    return said


@dataclasses.dataclass(frozen=True)
class _Beam:
    said: list[int]
    score: float
    origin: int


def _with_beams(step: Step, rules: Rules, prompt: list[int]) -> list[int]:
    beams, width = [_Beam([rules.decoder_start_token_id], 0.0, 0)], rules.num_beams
    ended: list[_Beam] = []
    for length in range(1, rules.max_new_tokens + 1):
        logits = step([b.said[-1] for b in beams], [b.origin for b in beams], length - 1)
        options = _continuations(beams, logits, rules, prompt)
        ended += [
            dataclasses.replace(each, score=each.score / length**rules.length_penalty)
            for each in options[:width]
            if rules.has_ended(each.said)
        ]
        ended = sorted(ended, key=lambda each: -each.score)[:width]
        beams = [each for each in options if not rules.has_ended(each.said)][:width]
        if not beams or (len(ended) == width and not _may_pass(beams[0], ended[-1], rules)):
            break
    return ended[0].said if ended else [rules.decoder_start_token_id]


def _continuations(beams: list[_Beam], logits: Any, rules: Rules, prompt: list[int]) -> list[_Beam]:
    """The best first, and enough that every beam can go on though some of them end."""
    scores = numpy.concatenate(
        [
            rules.applied(_logarithms(row), beam.said, prompt) + beam.score
            for beam, row in zip(beams, logits, strict=False)
        ]
    )
    count = min(len(scores), rules.num_beams * max(2, 1 + len(rules.eos_token_id)))
    best = sorted(numpy.argpartition(-scores, count - 1)[:count], key=lambda at: (-scores[at], at))
    places = [divmod(int(at), logits.shape[1]) for at in best if scores[at] > -numpy.inf]
    return [
        _Beam([*beams[origin].said, token], float(scores[at]), origin)
        for at, (origin, token) in zip(best, places, strict=False)
    ]


def _may_pass(best: _Beam, worst_ended: _Beam, rules: Rules) -> bool:
    if rules.early_stopping is True:
        return False
    hopes_for_length = rules.early_stopping == "never" and rules.length_penalty > 0
    length = rules.max_new_tokens if hopes_for_length else len(best.said) - 1
    return bool(best.score / length**rules.length_penalty > worst_ended.score)
