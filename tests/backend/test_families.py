"""Language models that see, and weights made small."""

import copy
import io
import json

import numpy
import pytest
import torch
import transformers
from executorch_aoti import Error, Generator, InputError, export_pretrained
from executorch_aoti._export.capture import wide_products
from executorch_aoti._running import records
from executorch_aoti._sources import quantizing
from executorch_aoti._sources.image_tower import ImageTower
from PIL import Image

from tests.backend import pretrained
from tests.backend.checks import error

pytestmark = pytest.mark.filterwarnings("ignore")

W8A8 = {
    "quant_method": "compressed-tensors",
    "config_groups": {"all": {"input_activations": {"num_bits": 8}}},
}


def picture(seed):
    return Image.fromarray(
        numpy.random.default_rng(seed).integers(256, size=(48, 48, 3), dtype="uint8")
    )


def turn(*parts, role="user"):
    content = [
        {"type": "text", "text": each}
        if isinstance(each, str)
        else {"type": "image", "image": each}
        for each in parts
    ]
    return {"role": role, "content": content}


def expected_for(model, messages):
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = pretrained.gemma_3_processor().apply_chat_template(messages, **options)
    output = model.generate(**inputs, do_sample=False, max_new_tokens=8)
    return output[0, inputs["input_ids"].shape[1] :].tolist()


def ask(generator, messages):
    list(answer := generator.chat(messages, max_tokens=8, temperature=0))
    return answer


def test_the_same_words_about_other_images_get_other_answers(device, seeing):
    generator = Generator(seeing.path.parent)
    asked = [[turn("Look at this. " * 5, picture(seed), "What is it?")] for seed in range(5)]
    expected = [expected_for(seeing.model, each) for each in asked]
    assert [ask(generator, each).tokens for each in asked] == expected
    assert len({*map(tuple, expected)}) > 2


def test_several_images_in_a_conversation(device, seeing):
    generator, messages = Generator(seeing.path.parent), []
    for parts in ([picture(0), picture(1), "Compare."], ["And?"], [picture(2)]):
        messages.append(turn(*parts))
        answer = ask(generator, messages)
        assert answer.tokens == expected_for(seeing.model, messages)
        messages.append(turn("Well.", role="assistant"))
    assert answer.reused_tokens > 2 * 36


@pytest.mark.parametrize("seed", range(3))
def test_executorchs_multimodal_runner_gives_the_same_text(device, seeing, seed, tmp_path):
    from executorch.extension.llm import runner

    messages, processor = [turn("Look.", picture(seed), "What?")], pretrained.gemma_3_processor()
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(messages, **options)
    tokens, pixels = inputs["input_ids"][0].tolist(), inputs["pixel_values"].flatten().tolist()
    start = tokens.index(seeing.model.config.image_token_id)
    parts = tokens[:start], runner.Image(pixels, 48, 48, 3), tokens[start + 36 :]
    # A seeded model's bytes are no UTF-8, so the runner gets a tokenizer that spells numbers.
    words = json.loads(seeing.path.with_suffix(".tokenizer.json").read_text())
    words["model"]["vocab"] = {f"<{each}>": each for each in range(2, 258)}
    for each in words["added_tokens"]:
        each["content"] = f"<{each['id']}>"
    (tmp_path / "tokenizer.json").write_text(json.dumps(words))
    files = seeing.path, tmp_path / "tokenizer.json", seeing.path.with_suffix(".ptd")
    config, pieces = runner.GenerationConfig(echo=False, max_new_tokens=8, temperature=0.0), []
    runner.MultimodalRunner(*map(str, files)).generate(
        [*map(runner.MultimodalInput, parts)], config, pieces.append
    )
    assert pieces == [f"<{each}>" for each in expected_for(seeing.model, messages)]


def test_an_image_as_a_path_or_as_bytes(seeing, tmp_path):
    generator, saved = Generator(seeing.path.parent), io.BytesIO()
    picture(0).save(tmp_path / "one.png"), picture(0).save(saved, "png")
    for source in ({"path": tmp_path / "one.png"}, {"data": saved.getvalue()}):
        messages = [{"role": "user", "content": [{"type": "image", **source}]}]
        assert ask(generator, messages).tokens == ask(generator, [turn(picture(0))]).tokens


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["a mark <image> in the text"], "marks 1 images"),
        (["a <patch>", picture(0)], "the token that stands for images"),
        ([picture(0)] * 9, "images take more than"),
    ],
)
def test_what_cannot_be_shown_is_refused(seeing, parts, message):
    with pytest.raises(InputError, match=message):
        Generator(seeing.path.parent).chat([turn(*parts)])


def test_experts_in_int4_are_small_and_answer_as_the_rounded_model(device, int4_experts):
    rounded, folder = copy.deepcopy(int4_experts.model), int4_experts.path.parent
    quantizing.quantize(rounded, "int4")
    list(answer := Generator(folder).complete([5, 9, 12, 40], max_tokens=12))
    assert answer.tokens == pretrained.generated(rounded, [5, 9, 12, 40], 12)
    assert (folder / "model.ptd").stat().st_size < int4_experts.model.num_parameters() * 0.8
    quality = records.read(folder).quality
    assert 0 < quality["kl_divergence"] < 0.1 and 0.3 < quality["top_1_agreement"] < 1


def test_chunks_that_do_not_divide_a_length_reach_its_end(device, edges):
    model, (x,) = edges.model["chunks"]
    assert error(edges.load().method("chunks")(x)[0], model(x)) < 1e-6


def test_int4_layers_that_are_merged_stay_packed(device, edges):
    model, (x,) = edges.model["siblings"]
    tolerance = 5e-5 if device == "cpu" else 1e-5  # There, x is rounded to 16 bits.
    assert error(edges.load().method("siblings")(x)[0], model(x)) < tolerance
    assert edges.path.with_suffix(".ptd").stat().st_size < 0.6 * 2 * 512 * 512


@pytest.mark.parametrize("scheme", quantizing.SCHEMES)
@pytest.mark.parametrize("kind", ["gpt2", "gemma", "gpt_oss"])
def test_each_scheme_changes_the_model_a_little(kind, scheme):
    options = {"num_local_experts": 4} if kind == "gpt_oss" else {}
    model = pretrained.causal(kind, hidden_size=64, initializer_range=0.05, **options)
    judge = quantizing.judge_of(model, pretrained.tokenizer())
    quantizing.quantize(model, scheme)
    assert 0 < judge()["kl_divergence"] < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "quantised with awq"),
        ({"quantization_config": W8A8}, "also changes activations"),
        ({"hidden_size": 2**16, "intermediate_size": 2**20}, r"needs [\d,.]+ GB of memory"),
    ],
)
def test_a_config_alone_shows_what_cannot_be_exported(settings, message, tmp_path):
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with torch.no_grad(), pytest.raises(Error, match=message):
        export_pretrained(tmp_path, tmp_path / "out", device="cpu")


def llava():
    words = pretrained.gemma_3_processor().tokenizer
    vision = pretrained.SIZES | {
        "model_type": "clip_vision_model",
        "image_size": 24,
        "patch_size": 8,
    }
    config = transformers.LlavaConfig(
        text_config=pretrained.causal(vocab_size=261).config,
        vision_config=vision | {"num_hidden_layers": 2},
        image_token_index=260,
    )
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 28}, crop_size=24)
    how = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = transformers.LlavaProcessor(images, words, 8, **how)
    return transformers.LlavaForConditionalGeneration(config), processor


def idefics_3():
    words = pretrained.tokenizer()
    words.add_tokens(
        [f"<row_{r}_col_{c}>" for r in (1, 2, 3) for c in (1, 2, 3)], special_tokens=True
    )
    edges = {"size": {"longest_edge": 80}, "max_image_size": {"longest_edge": 32}}
    images = transformers.Idefics3ImageProcessor(**edges)
    processor = transformers.Idefics3Processor(images, words, image_seq_len=4)
    config = transformers.Idefics3Config(
        text_config=pretrained.causal(vocab_size=280).config,
        vision_config=pretrained.SIZES | {"image_size": 32, "patch_size": 8},
        image_token_id=processor.image_token_id,
        pad_token_id=1,
    )
    return transformers.Idefics3ForConditionalGeneration(config), processor


@pytest.mark.parametrize("make", [llava, idefics_3])
def test_cropped_and_split_images_are_those_of_the_processor(make):
    model, processor = make()
    tower = ImageTower(model.eval(), processor)
    seen, embeddings = tower.probe(), model.get_input_embeddings()
    with torch.no_grad():
        inputs = embeddings(seen.tokens)
        inputs[seen.tokens == tower.sight.token] = torch.cat(
            [tower(tower.pixels(each[None]))[0, :, :-1] for each in seen.tiles]
        )
        assert error(model(inputs_embeds=inputs[None]).logits[0, -1], seen.logits) < 1e-5


def test_a_processor_that_does_more_is_refused():
    model, processor = llava()
    processor.image_processor = transformers.LlavaImageProcessor(
        do_pad=True, size={"shortest_edge": 24}, crop_size=24
    )
    with pytest.raises(InputError, match="such as by padding"):
        ImageTower(model.eval(), processor)


def test_wide_products_give_a_16_bit_layers_own_values():
    layer, x = torch.nn.Linear(4100, 1100).bfloat16(), torch.randn(2, 5, 4100).bfloat16()
    with torch.no_grad(), wide_products.used_by(layer):
        out = layer(x)
    exact = torch.nn.functional.linear(x.double(), layer.weight.double(), layer.bias.double())
    assert out.dtype == torch.bfloat16 and (out == exact.bfloat16()).float().mean() > 0.99
