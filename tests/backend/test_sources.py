"""What becomes of a model's name or file before the compile, and of its records after."""

import sys

import numpy
import pytest
import torch
import transformers
from executorch_aoti import Error, InputError, _requests, _verify
from executorch_aoti._export import failures
from executorch_aoti._running import records
from executorch_aoti._sources import files, language, recipe
from executorch_aoti._sources import pretrained as by_name
from torch import nn

from tests.backend import pretrained
from tests.backend.checks import error

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt2", {}),
        ("mistral", {"sliding_window": 4}),
        ("gemma3_text", {"sliding_window": 4, "head_dim": 16}),
        ("opt", {"ffn_dim": 8, "word_embed_proj_dim": 32}),
    ],
)
def test_the_cache_changes_no_logit(kind, options):
    model, tokens = pretrained.causal(kind, **options), torch.randint(2, 258, (1, 12))
    decoder = language.recipe(model, None, 24, for_gpu=False).methods()["forward"].model
    for start, end in [(0, 5), (5, 6), (6, 11), (11, 12), (0, 2)]:
        logits = decoder(tokens[:, start:end], torch.arange(start, end))
        assert error(logits, model(tokens[:, :end]).logits[:, -1]) < 1e-4


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("mamba", {}, "more than keys and values"),
        ("gpt_neo", {"attention_types": [[["local"], 1]], "num_layers": 1}, "other logits"),
        ("llama", {"max_position_embeddings": 16}, "at most 16"),
    ],
)
def test_a_model_that_the_cache_does_not_fit(kind, options, message):
    with pytest.raises(InputError, match=message):
        language.recipe(pretrained.causal(kind, **options), None, 512, for_gpu=False)


def test_an_encoder_keeps_its_head_and_gives_float32(tmp_path):
    config = transformers.BertConfig(**pretrained.SIZES, vocab_size=258, num_labels=3)
    folder = pretrained.saved(transformers.BertForSequenceClassification(config), tmp_path)
    made = by_name._recipe(by_name._load(str(folder), torch.bfloat16), None, for_gpu=False)
    method = made.methods()["forward"]
    assert method.positional == ["input_ids", "attention_mask"] and made.tokenizer
    logits = method.model(**method.kwargs).logits
    assert (logits.shape, logits.dtype) == ((2, 3), torch.float32)


def test_an_image_model_takes_its_own_size():
    config = transformers.ViTConfig(**pretrained.SIZES, image_size=32, num_channels=1)
    method = by_name._recipe(transformers.ViTModel(config), None, False).methods()["forward"]
    assert method.kwargs["pixel_values"].shape == (2, 1, 32, 32)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}', "is not a text"),
        ('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}', "code of its own"),
        ('{"model_type": "bert"}', "could not be loaded"),
    ],
)
def test_a_folder_that_cannot_be_exported(config, message, tmp_path):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(Error, match=message):
        by_name.export_pretrained(tmp_path, tmp_path / "out", device="cpu")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def make(): pass", "has no function 'build'. It has: make"),
        ("def build():\n  1 / 0", r"own\.py, line 2 failed with ZeroDivisionError"),
        ("def build(:", "SyntaxError"),
        ("raise SystemExit(0)", "line 1 failed with SystemExit"),
        ("def build(): return 3", r"Return \(model, inputs\)"),
        ("def build(): return {'model': 1, 'device': 'cpu'}", "may not give device"),
    ],
)
def test_a_function_that_gives_no_model(source, message, tmp_path, monkeypatch):
    for name in ("path", "argv"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    (tmp_path / "own.py").write_text(source)
    with pytest.raises(Error, match=message):
        files.from_function(tmp_path / "own.py", "build", None)


def test_weights_are_not_a_saved_program(tmp_path):
    torch.save(nn.Linear(1, 1).state_dict(), tmp_path / "model.pt2")
    with pytest.raises(InputError, match=r"torch\.export\.save"):
        files.from_saved_program(tmp_path / "model.pt2", None)


def test_random_outputs_are_not_recorded(tmp_path):
    methods = recipe.Recipe({"model": nn.Dropout(), "inputs": (torch.ones(3),)}).methods()
    expected = records.Call("forward", [tmp_path / "input_0.npy"], [])
    assert recipe._recorded(methods, (), tmp_path) == [expected]


@pytest.mark.parametrize(
    ("actual", "agrees"),
    [([1, -numpy.inf], True), ([1, 0], False), ([numpy.nan, -numpy.inf], False), ([1], False)],
)
def test_verify_compares_what_is_not_finite_too(actual, agrees):
    assert (_verify.relative_error(actual, numpy.array([1, -numpy.inf])) < 1e-4) == agrees


def test_a_failure_reaches_the_command_as_cause_fix_and_quote():
    with pytest.raises(Error) as caught, failures.explained():
        raise OSError("No space left on device. Sorry")
    assert _requests._in_parts(caught.value) == {
        "message": "the model could not be exported",
        "fix": "Free some space, or choose another folder",
        "details": "OSError: No space left on device. Sorry",
        "usage": False,
    }
