"""The examples, against eager. Weights are the real ones on the host, and seeded on a GPU."""

import pytest
import torch

from tests.backend.checks import CALLS, error, run_python, slow_on_the_host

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
        assert error(module(tokens, mask)[0], minilm.model(tokens, mask)[0]) < 1e-4


def check_logits(program, tolerance=2e-2):
    module, tokens = program.load(), torch.randint(49152, (1, 24))
    with torch.no_grad():
        expected = program.model(tokens.to(program.model.device)).logits
    for start, end in [(0, 16), *((at, at + 1) for at in range(16, 24))]:
        name = "decode" if start and program.device == "cuda" else "forward"
        (logits,) = module.method(name)(tokens[:, start:end], torch.arange(start, end))
        assert error(logits, expected[:, end - 1]) < tolerance


@slow_on_the_host
def test_language_model(device, language_model):
    check_logits(language_model, 1e-4)


@pytest.mark.gpu
def test_language_model_in_bfloat16(language_model_bfloat16):
    check_logits(language_model_bfloat16)


@pytest.mark.gpu
def test_language_model_in_int4(language_model_int4):
    check_logits(language_model_int4)


@slow_on_the_host
def test_whisper_matches_transformers(device, whisper):
    from transformers import WhisperFeatureExtractor

    module, tokens = whisper.load(), torch.randint(50000, (1, 6))
    for loudness in (0.01, 0.3):
        sound = torch.randn(480000) * loudness
        features = WhisperFeatureExtractor()(sound.numpy(), return_tensors="pt").input_features
        with torch.no_grad():
            expected = whisper.model(features, decoder_input_ids=tokens)
        assert error(module.method("encode")(sound)[0], expected.encoder_last_hidden_state) < 1e-3
        for at in range(tokens.shape[1]):
            (logits,) = module.method("decode")(tokens[:, at : at + 1], torch.tensor([at]))
            assert error(logits, expected.logits[:, at]) < 1e-3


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
