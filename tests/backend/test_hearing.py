"""A language model that hears, against transformers and Mistral's own tokenizer."""

import json
import sys
from base64 import b64encode
from pathlib import Path

import numpy
import pytest
import transformers
from executorch_aoti import Generator, InputError

from tests.backend.checks import run

pytestmark = pytest.mark.filterwarnings("ignore")
soundfile = pytest.importorskip("soundfile")
pytest.importorskip("mistral_common")


@pytest.fixture
def processor(hearing):
    return transformers.AutoProcessor.from_pretrained(hearing.path.parents[1] / "hearing-source")


@pytest.fixture
def tone(tmp_path):
    def write(pitch, seconds, rate=16000, channels=1, suffix=".wav"):
        times = numpy.arange(int(seconds * rate)) / rate
        samples = numpy.sin(2 * numpy.pi * pitch * times * (1 + times / 99)) / 2
        soundfile.write(
            path := tmp_path / f"{pitch}{suffix}", numpy.c_[(samples,) * channels], rate
        )
        return {"type": "audio", "path": str(path)}

    return write


def turn(*parts):
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in parts]
    return {"role": "user", "content": content}


def assert_same(answer, model, inputs):
    list(answer)
    output = model.generate(**inputs, do_sample=False, max_new_tokens=8)
    assert answer.prompt + answer.tokens == output[0].tolist()


def test_other_sounds_get_other_answers(device, hearing, processor, tone):
    generator, answers = Generator(hearing.path.parent), set()
    sounds = tone(200, 29), tone(900, 30), tone(2000, 41), tone(500, 25, 44100, 1, ".flac")
    for sound in sounds:
        messages = [turn(sound, "What is that?")]
        answer = generator.chat(messages, max_tokens=8, temperature=0)
        # For a path, some releases of transformers need librosa.
        inline = {"type": "audio", "base64": b64encode(Path(sound["path"]).read_bytes()).decode()}
        inputs = processor.apply_chat_template([turn(inline, "What is that?")])
        assert_same(answer, hearing.model, inputs)
        answers.add(tuple(answer.tokens))
    assert len(answers) > 2


def test_several_sounds_in_a_conversation(hearing, processor, tone):
    generator, messages = Generator(hearing.path.parent), []
    for parts in (
        [tone(300, 2), tone(700, 1, channels=2), "Compare."],
        ["And that?", tone(400, 3)],
    ):
        messages.append(turn(*parts))
        answer = generator.chat(messages, max_tokens=8, temperature=0)
        assert_same(answer, hearing.model, processor.apply_chat_template(messages))
        messages.append({"role": "assistant", "content": "Well."})
    assert answer.reused_tokens > 2 * 375


@pytest.mark.parametrize("language", [None, "fr"])
def test_it_transcribes(hearing, processor, tone, language):
    path = tone(300, 2)["path"]
    answer = Generator(hearing.path.parent).transcribe(path, language=language, max_tokens=8)
    assert_same(answer, hearing.model, processor.apply_transcription_request(path, "", language))
    assert answer.seconds == 2


def test_plain_text_starts_as_in_mistrals_tokenizer(hearing, processor):
    answer = Generator(hearing.path.parent).complete("Is that so?", raw=True, max_tokens=1)
    assert answer.prompt == processor.tokenizer.encode("Is that so?")


def test_the_command_asks_about_a_sound(hearing, processor, tone):
    flags = ["--audio", (sound := tone(300, 2))["path"], "--prompt", "What?", "--json"]
    done = run(
        sys.executable, "-m", "buildkit", "run", hearing.path.parent, *flags, "--max-tokens=2"
    )
    inputs = processor.apply_chat_template([turn(sound, "What?")])
    assert json.loads(done.stdout)["prompt_tokens"] == inputs["input_ids"][0].tolist()


def test_what_it_cannot_hear_is_refused(hearing, tone):
    generator, sound = Generator(hearing.path.parent), tone(300, 1)
    system = {"role": "system", "content": "Be brief."}
    for messages, message in [
        ([turn(tone(100, 200))], "sounds take more than the 1600 tokens"),
        ([turn(sound, "a mark [AUDIO]")], "marks 2 sounds"),
        ([turn({"type": "audio", "data": b"no sound"})], "cannot be read as sound"),
        ([turn({"type": "audio", "url": "https://example.invalid/a.wav"})], "no URL is fetched"),
        ([turn({"type": "image", "path": "a.png"})], "takes no 'image'"),
        ([system, turn(sound)], "system prompt"),
    ]:
        with pytest.raises(InputError, match=message):
            generator.chat(messages)
    for options in ({"timestamps": True}, {"language": "[INST]"}):
        with pytest.raises(InputError, match=next(iter(options))):
            generator.transcribe(sound["path"], **options)
