"""The model that is loaded is the model that was saved, or it is refused by name."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from executorch_aoti import Error, InputError
from executorch_aoti._sources import pretrained as by_name
from executorch_aoti._sources.recipe import Choices
from safetensors.torch import save_file
from torchao.quantization import IntxWeightOnlyConfig, PerGroup

from tests.backend import pretrained
from tests.backend.checks import error

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def model():
    return pretrained.causal()


@pytest.fixture
def folder(model, tmp_path):
    return pretrained.saved(model, tmp_path / "my model")


def recipe_of(name, **choices):
    with by_name.recipe_of(name, Choices(False, max_length=16, **choices)) as made:
        return made


def assert_is(model, name, **choices):
    made = recipe_of(name, **choices)
    _, (tokens, _) = made.calls[0]
    assert error(made.answers[0], model(tokens).logits[:, -1]) < 1e-5


def save_weights(weights, folder):
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    "renamed",
    [
        "_orig_mod.{}".format,
        "module.{}".format,
        "module._orig_mod.{}".format,
        "model.{}".format,
        "student.net.{}".format,
        lambda name: name.replace("layers.0.", "layers.0._checkpoint_wrapped_module."),
    ],
)
def test_a_wrappers_names_are_no_obstacle(model, folder, renamed):
    save_weights({renamed(name): v for name, v in model.state_dict().items()}, folder)
    assert_is(model, folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("model.norm.weight"), "no values for model.norm.weight"),
        (lambda weights: weights.update({"model.norm.weight": torch.ones(3)}), "other shapes"),
        (lambda weights: weights.update({"model.layers.1.x": torch.ones(3)}), "would leave out"),
    ],
)
def test_other_weights_than_the_models_are_refused(model, folder, change, message):
    change(weights := model.state_dict())
    save_weights(weights, folder)
    with pytest.raises(InputError, match=message):
        recipe_of(folder)


@pytest.mark.parametrize("is_beside", [True, False])
def test_an_adapter_is_merged(folder, is_beside):
    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    lora = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    adapted, place = (
        peft.get_peft_model(base, lora).eval(),
        folder if is_beside else folder / "lora",
    )
    adapted.save_pretrained(place)
    assert_is(adapted, place)
    assert recipe_of(place).tokenizer

    config = json.loads((place / "adapter_config.json").read_text())
    (place / "adapter_config.json").write_text(json.dumps(config | {"target_modules": ["q_proj"]}))
    with pytest.raises(InputError, match="does not fit its base"):
        recipe_of(place)


def test_a_checkpoint_that_torchao_quantised(folder):
    int4 = transformers.TorchAoConfig(IntxWeightOnlyConfig(torch.int4, PerGroup(16)))
    small = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=int4)
    small.save_pretrained(folder / "int4")
    assert_is(small, folder / "int4")


def test_a_tower_is_left_out_only_when_asked(tmp_path):
    text = pretrained.SIZES | pretrained.WORDS | {"num_key_value_heads": 2, "head_dim": 8}
    vision = pretrained.SIZES | {"image_size": 16, "patch_size": 8}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    with pytest.raises(InputError, match=r"for its images.*--text-only"):
        recipe_of(pretrained.saved(model, tmp_path))
    assert_is(model, tmp_path, text_only=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(folder, encoding):
    clean = recipe_of(folder)
    for path in [*folder.glob("*.json"), *folder.glob("*.jinja")]:
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    saved = recipe_of(folder)
    assert (saved.decoding, saved.tokenizer) == (clean.decoding, clean.tokenizer)
    assert saved.arguments["constant_methods"] == clean.arguments["constant_methods"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("generation_config.json", '{"eos_token_id": 1,}', "generation_config.json.*comma"),
        ("config.json", '{"model_type": "llama",}', "config.json.*comma"),
        ("config.json", '{"model_type": "llamma"}', "config.json.*llamma"),
        ("tokenizer.json", "{}", r"tokenizer \(tokenizer.json\)"),
        ("tokenizer_config.json", "", "tokenizer_config.json.*not JSON"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors", "cut", "the weights"),
    ],
)
def test_a_bad_file_is_named_and_the_network_is_not(folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        recipe_of(folder)
    assert "network" not in str(caught.value) and "login" not in str(caught.value)


def test_a_folder_has_no_revision(folder):
    with pytest.raises(InputError, match="no revisions"):
        recipe_of(folder, revision="main")


def test_a_loaded_model_is_left_as_it_was(model, folder):
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder).train()
    assert recipe_of(loaded).tokenizer
    assert loaded.training and all(each.requires_grad for each in loaded.parameters())
    shutil.rmtree(folder)
    assert_is(model, loaded)


def test_a_name_is_pinned_to_its_commit():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    commit = recipe_of(name).source["commit"]
    assert len(commit) == 40 and recipe_of(name, revision=commit).source["commit"] == commit
    with pytest.raises(Error, match="no-such-branch"):
        recipe_of(name, revision="no-such-branch")
