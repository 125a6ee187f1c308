"""Tiny seeded models for whole tasks, and a way to run their recipes without compiling them."""

import json
import string
from unittest import mock

import numpy
import pytest
import torch
import transformers
from executorch_aoti._compat.trees import tree_leaves
from executorch_aoti._running import records
from executorch_aoti._running.tasks import kinds
from executorch_aoti._sources.pretrained import recipe_of
from executorch_aoti._sources.recipe import Choices
from PIL import Image, ImageFilter

from tests.backend.pretrained import SIZES

TEXTS = ["Anna lives in Berlin, doesn't she?", "the", "  A Cat € sat. ", "the cat " * 9, "", "a b"]
LONG = "the cat " * 40
SMALL = {"height": 32, "width": 32}
VISION = SIZES | {"image_size": 32, "patch_size": 8}


class Eager:
    """Stands in for a loaded program."""

    def __init__(self, recipe):
        self.methods, self.shapes = recipe.methods(), []

    def __call__(self, *inputs):
        self.shapes.append(inputs[0].shape)
        return self.method("forward")(*inputs)

    def method(self, name):
        @torch.no_grad()
        def call(*inputs):
            outputs = self.methods[name].model(*map(torch.tensor, inputs))
            return [each.numpy() for each in tree_leaves(outputs)]

        return call


def eager(folder, scratch=None, **choices):
    scratch = scratch or folder
    with recipe_of(folder, Choices(False, **choices)) as recipe:
        (scratch / records.TOKENIZER).write_text(recipe.tokenizer or "", encoding="utf-8")
    with mock.patch.object(kinds, "load", return_value=Eager(recipe)):
        return kinds.opened(scratch, json.loads(json.dumps(recipe.task)))


def assert_same(found, expected, tolerance=1e-4):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for name in expected:
            assert_same(found[name], expected[name], tolerance)
    elif isinstance(expected, list | tuple):
        assert isinstance(found, list | tuple)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(expected, numpy.ndarray):
        numpy.testing.assert_allclose(found, expected, atol=tolerance, strict=True)
    elif isinstance(expected, float | numpy.floating | torch.Tensor):
        assert found == pytest.approx(float(expected), abs=tolerance)
    else:
        assert found == expected


def word_pieces(**options):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", *".,?':"]
    words += [mark + letter for mark in ("", "##") for letter in string.ascii_letters]
    vocabulary = {word: at for at, word in enumerate(words)}
    options = {"do_lower_case": False, "model_max_length": 48} | options
    return transformers.BertTokenizer(vocabulary, **options)


def saved(folder, kind, config, *processors):
    torch.manual_seed(0)
    for each in (kind.from_config(config), *processors):
        each.save_pretrained(folder)
    return folder


def text_model(folder, kind="AutoModel", family="bert", **options):
    sizes = SIZES | {"vocab_size": 120, "max_position_embeddings": 50, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **sizes | options)
    return saved(folder, getattr(transformers, kind), config, word_pieces())


def photo(width, height):
    noise = numpy.random.default_rng(width).integers(256, size=(height, width, 3), dtype="uint8")
    return Image.fromarray(noise).filter(ImageFilter.BoxBlur(1))


def detector(folder):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
    )
    sizes = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "num_queries": 6}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "init_std": 0.2, "num_labels": 3}
    config = transformers.DetrConfig(backbone_config=backbone, **sizes)
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 128})
    return saved(folder, transformers.AutoModelForObjectDetection, config, processor)


def embedder(folder):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [{"path": k, "type": f"sentence_transformers.models.{v}"} for k, v in kinds.items()]
    (text_model(folder, family="mpnet") / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    pooling = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def image_classifier(folder):
    config = transformers.ViTConfig(**VISION, num_labels=7)
    kind = transformers.AutoModelForImageClassification
    return saved(folder, kind, config, transformers.ViTImageProcessor(size=SMALL))


def contrastive(folder, family="clip"):
    text = SIZES | {"vocab_size": 120, "max_position_embeddings": 64, "eos_token_id": 3}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=VISION)
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SMALL)
    tokenizer = word_pieces(model_input_names=["input_ids", "attention_mask"])
    return saved(folder, transformers.AutoModel, config, processor, tokenizer)


def recogniser(folder):
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABC'."]
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({each: at for at, each in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    config = transformers.Wav2Vec2Config(**SIZES, vocab_size=10, conv_dim=[8] * 7)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    return saved(folder, transformers.AutoModelForCTC, config, tokenizer, extractor)


def rewriter(folder, family, spread=3.0, **rules):
    sizes = {"vocab_size": 120, "d_model": 16, "pad_token_id": 0, "eos_token_id": 3}
    if family == "t5":
        sizes |= {"d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 2}
        sizes |= {"feed_forward_proj": "gated-gelu", "initializer_factor": spread}
    else:
        sizes |= {"encoder_layers": 1, "decoder_layers": 1, "init_std": 0.5}
        sizes |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "max_position_embeddings": 50}
        sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, decoder_start_token_id=2, **sizes)
    saved(folder, transformers.AutoModelForSeq2SeqLM, config, word_pieces())
    usual = {"decoder_start_token_id": 2, "eos_token_id": 3, "pad_token_id": 0, "max_length": 14}
    transformers.GenerationConfig(**usual | rules).save_pretrained(folder)
    return folder


def generated(folder, text, **options):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    return model.generate(tokens.input_ids, **options)[0, 1:].tolist()


TINY = {
    "embedder": embedder,
    "tagger": lambda folder: text_model(folder, "AutoModelForTokenClassification", num_labels=5),
    "image_classifier": image_classifier,
    "contrastive": contrastive,
    "detector": detector,
    "recogniser": recogniser,
    "t5": lambda folder: rewriter(folder, "t5", spread=1.0, num_beams=2),
}
