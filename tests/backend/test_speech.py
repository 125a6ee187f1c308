"""Transcripts are those of transformers' `generate`, and sound of any common kind is read."""

import concurrent.futures
import io
import json
import os
import shutil
import threading
import tracemalloc
from types import SimpleNamespace

import numpy
import pytest
import soundfile
import torch
import transformers
from executorch_aoti import InputError
from executorch_aoti._running.engine import Sampling
from executorch_aoti._running.speech.sound import Sound
from executorch_aoti._running.speech.transcript import Transcript, Whisper
from executorch_aoti._running.text.tokenizer import Tokenizer
from executorch_aoti._sources import whisper

from tests.backend.checks import error, run
from tests.backend.test_commands import result_of

pytestmark = pytest.mark.filterwarnings("ignore")

RATE = 16000
END, START, EN, ZH, DE, TRANSLATE, TRANSCRIBE, EARLIER, SILENCE, UNTIMED, ZERO = range(26, 37)
MARKS = ["startoftranscript", "en", "zh", "de", "translate", "transcribe", "startofprev"]
MARKS += ["nospeech", "notimestamps"]
EXTRACTOR = transformers.WhisperFeatureExtractor(chunk_length=1)


def tiny(**rules):
    """Its window is one second, which is 51 timestamps."""
    torch.manual_seed(3)
    ids = {"decoder_start_token_id": START, "bos_token_id": END, "eos_token_id": END}
    ids["pad_token_id"] = END
    sizes = {"d_model": 24, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.6}
    sizes |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_source_positions": 50}
    config = transformers.WhisperConfig(
        vocab_size=ZERO + 51, max_target_positions=32, begin_suppress_tokens=None, **sizes, **ids
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.proj_out.weight.data[ZERO:] *= 0.6
    usual = {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": EN, "<|zh|>": ZH, "<|de|>": DE},
        "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
        "no_timestamps_token_id": UNTIMED,
        "suppress_tokens": [START, EN, ZH, DE, TRANSLATE, TRANSCRIBE, EARLIER, SILENCE],
        "max_initial_timestamp_index": 5,
        "max_length": 32,
    }
    settings = {name: value for name, value in (usual | rules).items() if value is not None}
    model.generation_config = transformers.GenerationConfig(**ids, **settings)
    return model


class Eager:
    """A recipe's methods as a loaded program offers them, which spares each case a compile."""

    def __init__(self, model):
        self.recipe = whisper.recipe(model, EXTRACTOR, None)
        self._methods = self.recipe.methods()

    def method(self, name):
        def call(*inputs):
            with torch.no_grad():
                return (method.model(*map(torch.from_numpy, inputs)).numpy(),)

        method = self._methods[name]
        call.signature = SimpleNamespace(_examples=lambda: [(None, method.args[0].shape)])
        return call


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    letters = {letter: n for n, letter in enumerate("abcdefghijklmnopqrstuvwxyz")}
    marks = [f"<|{each}|>" for each in MARKS]
    own = transformers.WhisperTokenizer(vocab=letters, merges=[], additional_special_tokens=marks)
    assert own.convert_tokens_to_ids("<|notimestamps|>") == UNTIMED
    own.backend_tokenizer.save(str(path := tmp_path_factory.mktemp("words") / "tokenizer.json"))
    return Tokenizer(path)


def loaded(model, tokenizer):
    eager = Eager(model)
    return Whisper(eager, eager.recipe.decoding, tokenizer)


def chirp(count):
    """It fades, so that the floor of one window's spectrogram is not that of the whole."""
    wave = numpy.sin(numpy.arange(count) ** 1.3 / 50) * numpy.geomspace(0.9, 0.001, count)
    return wave.astype("float32")


def as_file(samples, rate=RATE, subtype="FLOAT", format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file


def expected_segments(model, extractor, samples, **options):
    is_long = len(samples) // extractor.hop_length > extractor.nb_max_frames
    whole = {"truncation": False, "padding": "longest"} if is_long else {}
    features = extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features
    options |= {"return_timestamps": True} if is_long else {}
    (segments,) = model.generate(features, return_segments=True, **options)["segments"]
    return [(float(s["start"]), float(s["end"]), s["tokens"].tolist()) for s in segments]


def assert_same(segments, expected):
    assert [tokens for _, _, tokens in segments] == [tokens for _, _, tokens in expected]
    assert numpy.allclose([s[:2] for s in segments], [s[:2] for s in expected], atol=0.021)


def segments_of(transcript):
    list(transcript)
    return [(each.start, each.end, each.tokens) for each in transcript.segments]


UNTIMED_ONLY = {"suppress_tokens": [*range(START, ZERO + 51)]}


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"language": "german"},
        {"language": "<|zh|>", "task": "translate"},
        {"task": "translate"},
        {"forced_decoder_ids": [[1, None], [2, TRANSCRIBE]]},
        {"forced_decoder_ids": [[1, DE], [2, TRANSLATE], [3, UNTIMED]]},
        {"lang_to_id": None, "task_to_id": None, "forced_decoder_ids": [[1, UNTIMED]]},
        {"repetition_penalty": 1.7, "begin_suppress_tokens": [ZERO, ZERO + 1, 3]},
        {"no_repeat_ngram_size": 2},
        {"max_new_tokens": 7},
        {"max_length": 6},
        {"condition_on_prev_tokens": True},
        {"do_sample": True, "top_k": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [16159, 55555])
def test_segments_are_those_of_generate(rules, count, tokenizer):
    model, samples = tiny(**rules), chirp(count)
    expected = expected_segments(model, EXTRACTOR, samples, return_timestamps=True)
    transcript = Transcript(loaded(model, tokenizer), as_file(samples), timestamps=True)
    assert_same(segments_of(transcript), expected)
    assert transcript.text == tokenizer.decode([each for s in expected for each in s[2]])


@pytest.mark.parametrize("language", [None, "zh"])
@pytest.mark.parametrize("rules", [{}, {"language": "de", "task": "translate"}], ids=str)
def test_a_short_sound_has_no_timestamps(rules, language, tokenizer):
    model, samples = tiny(**rules, **UNTIMED_ONLY), chirp(12000)
    features = EXTRACTOR(samples, sampling_rate=RATE, return_tensors="pt").input_features
    whole = model.generate(features, language=language, return_dict_in_generate=True).sequences
    transcript = Transcript(loaded(model, tokenizer), as_file(samples), language=language)
    assert "".join(transcript) and transcript.prompt + transcript.tokens == whole[0].tolist()


def test_a_silent_window_is_skipped(tokenizer):
    samples = chirp(80000)
    plain = Transcript(loaded(tiny(), tokenizer), as_file(samples), language="en")
    everything = segments_of(plain)
    middle = numpy.median([each.no_speech_probability for each in plain.segments]) * 0.99
    model = tiny(no_speech_threshold=float(middle), logprob_threshold=0.0)
    options = {"language": "en", "temperature": 0.0, "logprob_threshold": 0.0}
    expected = expected_segments(model, EXTRACTOR, samples, **options)
    transcript = Transcript(loaded(model, tokenizer), as_file(samples), language="en")
    assert_same(segments_of(transcript), expected)
    assert 0 < len(expected) < len(everything)


def test_encode_takes_the_samples_of_one_window():
    eager, samples = Eager(model := tiny()), chirp(RATE)
    features = EXTRACTOR(samples, sampling_rate=RATE, return_tensors="pt").input_features
    assert (
        error(eager.method("encode")(samples)[0], model.model.encoder(features)[0].detach()) < 1e-3
    )


@pytest.mark.parametrize(
    "rule",
    [
        {"num_beams": 5},
        {"bad_words_ids": [[3]]},
        {"min_new_tokens": 4},
        {"forced_eos_token_id": 0},
        {"stop_strings": ["a"]},
        {"language": "klingon"},
        {"task": "sing"},
        {"no_speech_threshold": 0.6},
        {"forced_decoder_ids": [[1, EN], [3, UNTIMED]]},
    ],
    ids=str,
)
def test_any_other_rule_is_refused_by_name(rule):
    with pytest.raises(InputError, match=next(iter(rule))):
        whisper.recipe(tiny(**rule), EXTRACTOR, None)


def test_a_cut_in_any_window_is_reported(tokenizer):
    speech = loaded(tiny(max_new_tokens=2, suppress_tokens=[*range(END, ZERO)]), tokenizer)
    transcript = Transcript(speech, as_file(chirp(40000)), language="en")
    assert transcript.step()
    speech.decoding.suppressed[:] = [*range(END), *range(START, ZERO)]  # Now: a time, and the end.
    list(transcript)
    assert transcript.finish_reason == "length" and not transcript.segments[-1].text
    whole = Transcript(speech, as_file(chirp(40000)), language="en")
    assert not list(whole) and whole.finish_reason == "stop"


def test_a_seed_repeats_a_sampled_transcript_and_a_stop_ends_it(tokenizer):
    speech = loaded(tiny(**UNTIMED_ONLY), tokenizer)

    def text(stops=(), **sampling):
        options = {"sampling": Sampling(**sampling), "stops": stops}
        return "".join(Transcript(speech, as_file(chirp(9000)), **options))

    sampled = text(temperature=3, seed=1)
    assert sampled == text(temperature=3, seed=1) != text(temperature=3, seed=2)
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}):
        assert text(temperature=3, seed=1, **narrow) == text() != sampled
    assert text([sampled[5:8]], temperature=3, seed=1) == sampled.partition(sampled[5:8])[0]


def test_transcripts_never_mix(tokenizer):
    speech, counts = loaded(tiny(), tokenizer), [20000, 30000, 40000, 50000] * 2

    def transcribed(count):
        return segments_of(Transcript(speech, as_file(chirp(count))))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(transcribed, counts)) == list(map(transcribed, counts))


def tone(rate):
    return numpy.sin(2 * numpy.pi * 440 * numpy.arange(rate) / rate) / 2


def samples_of(file):
    return numpy.concatenate([*Sound(file, RATE).blocks()])


@pytest.mark.parametrize(
    ("format", "subtype", "channels", "rate"),
    [
        ("WAV", "PCM_U8", 1, 8000),
        ("WAV", "PCM_16", 2, 44100),
        ("WAVEX", "PCM_24", 6, 48000),
        ("WAV", "FLOAT", 1, 16000),
        ("FLAC", "PCM_24", 2, 96000),
        ("MP3", "MPEG_LAYER_III", 2, 44100),
        ("OGG", "VORBIS", 1, 22050),
    ],
)
def test_sound_of_any_format_and_rate(format, subtype, channels, rate, tmp_path):
    file = as_file(tone(rate)[:, None].repeat(channels, 1), rate, subtype, format)
    (path := tmp_path / "misnamed.raw").write_bytes(file.getvalue())
    assert error(samples_of(path), tone(RATE)) < 0.05


def test_sound_from_a_pipe():
    reading, writing = os.pipe()

    def write():
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(as_file(tone(RATE)).getvalue())

    threading.Thread(target=write).start()
    with os.fdopen(reading, "rb") as pipe:
        assert error(samples_of(pipe), tone(RATE)) < 1e-6


def test_a_long_sound_of_an_odd_length_is_never_held(tmp_path):
    soundfile.write(path := tmp_path / "long.wav", numpy.zeros((5292007, 2), "int16"), 44100)
    tracemalloc.start()
    count = sum(map(len, Sound(path, RATE).blocks()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == round(5292007 * RATE / 44100) and peak < 4e6


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (__file__, "cannot be read as sound.*ffmpeg"),
        ("absent.wav", "No such file"),
        (as_file(numpy.zeros(0)), "holds no sound"),
        (as_file(numpy.full(9, numpy.nan)), "no numbers"),
        (numpy.zeros(9), "a path or a binary file"),
    ],
)
def test_what_is_no_sound(file, message):
    with pytest.raises(InputError, match=message):
        samples_of(file)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng to speak")
def test_real_speech_of_over_a_minute(device, tmp_path):
    name, out = "openai/whisper-tiny", tmp_path / "out"
    result_of("export", f"hf:{name}", out, "--device", device)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    week = " ".join(
        f"On {day} we walked down to the river, and counted {n + 2} boats. Then it began to "
        "rain, so we went home and made some tea."
        for n, day in enumerate(days)
    )
    for text in ("Good morning. One, two, three.", week):
        run("espeak-ng", "-v", "en-us", "-s", "140", "-w", wav := tmp_path / "speech.wav", text)
        result = result_of("run", out, "--audio", wav)
        expected = expected_segments(model, processor.feature_extractor, samples_of(wav))
        assert_same([(s["start"], s["end"], s["tokens"]) for s in result["segments"]], expected)
        tokens = [each for s in expected for each in s[2]]
        assert result["text"] == processor.decode(tokens, skip_special_tokens=True)
    assert expected[-1][1] > 60 and "Sunday" in json.dumps(result)
