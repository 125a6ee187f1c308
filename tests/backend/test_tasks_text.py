"""Tasks on text, against sentence-transformers and transformers' pipelines."""

import json

import pytest
import torch
import transformers
from executorch_aoti import InputError
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.backend import pretrained, tasks
from tests.backend.tasks import LONG, TEXTS, assert_same

MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
CLASSIFIER = "AutoModelForSequenceClassification"


def embedder(folder, *after, family="bert", **options):
    encoder = modules.Transformer(str(tasks.text_model(folder / "base", family=family)))
    SentenceTransformer(modules=[encoder, *after], device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def reference(task, folder):
    return transformers.pipeline(task, str(folder), device="cpu")


@pytest.mark.parametrize("family", ["bert", "mpnet", "llama"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_prompts(family, include_prompt, tmp_path):
    pooling = modules.Pooling(32, MODES, include_prompt=include_prompt)
    prompts = {"prompts": {"query": "the Q: ", "other": "cat "}, "default_prompt_name": "other"}
    if family == "llama":  # Saved with a head, as some that embed are.
        embedder(tmp_path, pooling, **prompts)
        tasks.text_model(tmp_path, "AutoModelForCausalLM", "llama")
    else:
        embedder(tmp_path, pooling, family=family, **prompts)
    ours, theirs = tasks.eager(tmp_path), SentenceTransformer(str(tmp_path), device="cpu")
    for options in ({}, {"prompt_name": "query"}, {"prompt": "a ", "truncate_dim": 40}):
        assert_same(ours([*TEXTS, LONG], **options), theirs.encode([*TEXTS, LONG], **options))
    assert_same(ours(TEXTS[0]), theirs.encode(TEXTS[0]))


def test_modules_after_pooling_and_older_files(tmp_path):
    after = [modules.Dense(64, 12), modules.LayerNorm(12), modules.Dropout()]
    after += [modules.Dense(12, 8, False, torch.nn.GELU(), use_residual=True), modules.Normalize()]
    embedder(tmp_path, modules.Pooling(32), *after, truncate_dim=6)
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    (tmp_path / "1_Pooling/config.json").write_text(
        json.dumps({"word_embedding_dimension": 32, **flags})
    )
    older = {"max_seq_length": 12, "do_lower_case": True}
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps(older))
    ours, theirs = tasks.eager(tmp_path), SentenceTransformer(str(tmp_path), device="cpu")
    for options in ({}, {"normalize_embeddings": True}):
        assert_same(ours(TEXTS, **options), theirs.encode(TEXTS, **options))
    assert ours([]).shape == (0, 6)


def test_what_cannot_be_applied_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="LSTM"):
        tasks.eager(embedder(tmp_path / "a", modules.LSTM(32, 16), modules.Pooling(32)))
    folder = embedder(tmp_path / "b", modules.Pooling(32), modules.Dense(32, 8))
    edit(folder / "2_Dense/config.json", activation_function="mine.Swish")
    with pytest.raises(InputError, match=r"mine\.Swish"):
        tasks.eager(folder)
    edit(folder / "sentence_bert_config.json", query_length=8)
    with pytest.raises(InputError, match="query_length"):
        tasks.eager(folder)


def test_a_short_program_cuts_no_text_before_the_model_would(tmp_path):
    ours = tasks.eager(embedder(tmp_path, modules.Pooling(32)), max_length=16)
    with pytest.raises(InputError, match=r"text 2 has 48 tokens.*--max-length"):
        ours(["the", LONG])


def test_texts_of_like_length_share_a_batch(tmp_path):
    ours = tasks.eager(embedder(tmp_path, modules.Pooling(32)))
    ours(["the", LONG, "the cat"] * 40)
    assert ours.module.shapes == [(40, 48), (64, 4), (16, 3)]


@pytest.mark.parametrize("activation", [None, torch.nn.Identity()])
def test_reranking(activation, tmp_path):
    base = tasks.text_model(tmp_path / "base", CLASSIFIER, num_labels=1)
    theirs = CrossEncoder(str(base), device="cpu", activation_fn=activation)
    if activation:
        theirs.save(str(base := tmp_path / "saved"), create_model_card=False)
    ours, passages = tasks.eager(base), [*filter(None, TEXTS), LONG]
    pairs = [("the cat?", each) for each in passages] + [(LONG, LONG)]
    assert_same(ours(pairs), theirs.predict(pairs))
    options = {"top_k": 3, "return_documents": True}
    assert_same(ours.rank("cat", passages, **options), theirs.rank("cat", passages, **options))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {"num_labels": 3}),
        ("roberta", {"num_labels": 3, "problem_type": "multi_label_classification"}),
        ("gpt2", {"num_labels": 2, "problem_type": "regression"}),
        ("convbert", {"num_labels": 2, "embedding_size": 32}),  # Padding changes its results.
    ],
)
def test_text_classification(family, options, tmp_path):
    tasks.text_model(tmp_path, CLASSIFIER, family, **options)
    ours, theirs = tasks.eager(tmp_path), reference("text-classification", tmp_path)
    pair = {"text": "the cat", "text_pair": "a b"}
    for inputs in (TEXTS[0], TEXTS, pair, [pair, pair]):
        for keywords in ({}, {"top_k": None}, {"top_k": 1, "function_to_apply": "none"}):
            assert_same(ours(inputs, **keywords), theirs(inputs, **keywords))
    assert_same(ours(LONG, truncation=True), theirs(LONG, truncation=True))
    with pytest.raises(InputError, match=r"82 tokens.*truncation=True"):
        ours(LONG)


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("marks_subwords", [True, False])
def test_token_classification(marks_subwords, tmp_path):
    names = dict(enumerate(["O", "B-PER", "I-PER", "I-LOC", "MISC"]))
    kind = "AutoModelForTokenClassification"
    tasks.text_model(tmp_path, kind, id2label=names, vocab_size=258)
    if not marks_subwords:
        pretrained.tokenizer().save_pretrained(tmp_path)
    ours, theirs = tasks.eager(tmp_path), reference("token-classification", tmp_path)
    for strategy in ("none", "simple", "first", "average", "max"):
        for inputs in (TEXTS[0], TEXTS[:3]):
            options = {"aggregation_strategy": strategy}
            assert_same(ours(inputs, **options), theirs(inputs, **options))
    assert ours(TEXTS[0])


def test_a_bare_encoder_gives_the_states_of_its_tokens(tmp_path):
    ours = tasks.eager(tasks.text_model(tmp_path))
    assert_same(ours(TEXTS[:2]), reference("feature-extraction", tmp_path)(TEXTS[:2]))


def test_mistakes(tmp_path):
    ours = tasks.eager(tasks.text_model(tmp_path, CLASSIFIER))
    for inputs, options, message in (
        (3, {}, "takes text"),
        ("\udc80", {}, "UTF-8"),
        ([("a", "b", "c")], {}, "no pair"),
        ("a", {"top_k": 0}, "top_k"),
        ("a", {"threshold": 1}, "threshold is not supported.*top_k"),
    ):
        with pytest.raises(InputError, match=message):
            ours(inputs, **options)
    with pytest.raises(InputError, match="no task for the head of BertForMaskedLM"):
        tasks.eager(tasks.text_model(tmp_path, "AutoModelForMaskedLM"))


ENDS = {"eos_token_id": list(range(3, 120, 7))}  # So many that some beams end early.


@pytest.mark.parametrize("family", ["t5", "bart", "pegasus", "m2m_100"])
@pytest.mark.parametrize(
    "rules",
    [
        {"repetition_penalty": 1.5, "suppress_tokens": [9, 10], "bad_words_ids": [[11], [12, 13]]},
        {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "min_length": 5, **ENDS},
        {"num_beams": 3, "no_repeat_ngram_size": 2, "forced_bos_token_id": 7, **ENDS},
        {"num_beams": 2, "early_stopping": "never", "forced_eos_token_id": 3, **ENDS},
    ],
)
def test_an_encoder_decoder_gives_the_tokens_of_generate(family, rules, tmp_path):
    ours = tasks.eager(tasks.rewriter(tmp_path, family, **rules))
    for text, options in zip(
        TEXTS, ({}, {}, {"max_new_tokens": 3}, {"num_beams": 1}), strict=False
    ):
        list(answer := ours.complete(text, **options))
        assert answer.tokens == tasks.generated(tmp_path, text, **options)


def test_what_a_search_cannot_do_is_refused(tmp_path):
    with pytest.raises(InputError, match="do_sample"):
        tasks.eager(tasks.rewriter(tmp_path, "t5", do_sample=True))
    ours = tasks.eager(tasks.rewriter(tmp_path, "t5"))
    with pytest.raises(InputError, match="num_beams cannot be 2"):
        ours("the", num_beams=2)
    with pytest.raises(InputError, match="82 tokens"):
        ours(LONG)
