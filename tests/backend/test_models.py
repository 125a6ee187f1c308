"""The examples, against eager. Weights are the real ones on the host, and seeded on a GPU."""

import shutil

import pytest
import torch

from examples import language_model as language_example
from examples import whisper as whisper_example
from tests.backend.checks import CALLS, error, run, run_python, slow_on_the_host

pytestmark = pytest.mark.filterwarnings("ignore")


def test_resnet18(device, resnet18):
    module = resnet18.load()
    for _ in range(CALLS):
        image = torch.randn(1, 3, 224, 224)
        assert error(module(image)[0], resnet18.model(image)) < 1e-4


def test_minilm_at_several_shapes(device, minilm):
    module = minilm.load()
    for shape in [(2, 12), (1, 128), (5, 7)] * CALLS:
        tokens, mask = torch.randint(30000, shape), torch.ones(shape, dtype=torch.long)
        mask[0, -3:] = 0
        assert error(module(tokens, mask)[0], minilm.model(tokens, mask)) < 1e-4


@slow_on_the_host
def test_greedy_tokens_equal_those_of_transformers(device, language_model):
    module, prompt = language_model.load(), [504, 3575, 282, 4649, 314]
    expected = list(prompt)
    for _ in range(16):
        logits = language_model.model.model(torch.tensor([expected])).logits
        expected.append(int(logits[0, -1].argmax()))
    assert language_example.generate(module, prompt, 16) == expected
    # Seeded weights can repeat one token, which a broken cache would do too.
    (last,) = module.method("decode")(torch.tensor([expected[-2:-1]]), torch.tensor([19]))
    assert error(last, logits[:, -1]) < 1e-4


def check_logits(program):
    module, tokens = program.load(), torch.randint(49152, (1, 24))
    for start, end in [(0, 16), *((at, at + 1) for at in range(16, 24))]:
        inputs = (tokens[:, start:end], torch.arange(start, end))
        with torch.no_grad():
            expected = program.model(*(each.cuda() for each in inputs))
        (logits,) = module.method("decode" if start else "prefill")(*inputs)
        assert error(logits, expected) < 2e-2


@pytest.mark.gpu
def test_language_model_in_bfloat16(language_model_bfloat16):
    check_logits(language_model_bfloat16)


@pytest.mark.gpu
def test_language_model_in_int4(language_model_int4):
    check_logits(language_model_int4)


@slow_on_the_host
def test_whisper_matches_transformers(device, whisper):
    module, tokens = whisper.load(), torch.tensor([[*whisper_example.PROMPT, 400, 370]])
    for _ in range(2):
        features = torch.randn(1, 80, 3000) / 2
        with torch.no_grad():
            expected = whisper.model(features, decoder_input_ids=tokens)
        assert (
            error(module.method("encoder")(features)[0], expected.encoder_last_hidden_state) < 1e-3
        )
        for at in range(tokens.shape[1]):
            (logits,) = module.method("decoder")(tokens[:, at : at + 1], torch.tensor([at]))
            assert error(logits, expected.logits[:, at]) < 1e-3


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng to speak")
def test_whisper_transcribes_speech(whisper, tmp_path):
    wav = tmp_path / "speech.wav"
    run("espeak-ng", "-v", "en-us", "-s", "140", "-w", wav, "Good morning. One, two, three.")
    features = whisper_example.read_features(str(wav))
    text = whisper_example.transcribe(whisper.load(), features)

    # The tiny model mishears some of this synthetic voice, so eager's transcript is the reference.
    tokens = list(whisper_example.PROMPT)
    with torch.no_grad():
        encoded = whisper.model.model.encoder(features)
        while tokens[-1] != whisper_example.END and len(tokens) < whisper_example.MAX_TOKENS:
            step = whisper.model(encoder_outputs=encoded, decoder_input_ids=torch.tensor([tokens]))
            tokens.append(int(step.logits[0, -1].argmax()))
    processor = whisper_example.WhisperProcessor.from_pretrained(whisper_example.NAME)
    assert text == processor.decode(tokens, skip_special_tokens=True).strip()
    assert "good morning" in text.lower()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["text", "multimodal"])
def test_executorch_runners_generate_what_eager_does(device, llm_runners, kind):
    script = """
        import sys, torch
        from pathlib import Path
        from examples import llm_runners as example

        model, image = example.TinyModel().eval(), torch.rand(3, 8, 8)
        states = model.token_embedding(torch.tensor([[example.WORDS.index(c) for c in "hello"]]))
        if sys.argv[2] == "multimodal":
            states = torch.cat([model.vision_encoder(image[None]), states], 1)
        expected = ""
        for _ in range(12):
            token = model.text_decoder(states, torch.arange(states.shape[1]))[:, -1:].argmax(-1)
            states = torch.cat([states, model.token_embedding(token)], 1)
            expected += example.WORDS[token]
        text = example.generate(
            Path(sys.argv[1]), "hello", 12, image if sys.argv[2] == "multimodal" else None
        )
        assert text == expected and len(set(text)) > 2, (text, expected)
    """
    run_python(script, llm_runners.path, kind)
