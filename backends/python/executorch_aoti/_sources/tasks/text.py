"""A text encoder, with the task that its head or sentence-transformers' files give it."""

from typing import Any

import torch
from tokenizers import normalizers

from executorch_aoti._running.tasks import classification, embedding, entities, labels
from executorch_aoti._running.tasks.texts import Reading
from executorch_aoti._sources import encoders
from executorch_aoti._sources.checkpoint import Checkpoint
from executorch_aoti._sources.recipe import Recipe, checked_length
from executorch_aoti._sources.tasks import common, pooling, reading, sentences
from executorch_aoti._sources.tasks.common import NoTask, Part, Record
from executorch_aoti._sources.tasks.sentences import Sentences

_USUAL_LENGTH = 512
_ACTIVATIONS: dict[str, labels.Scoring] = {"Identity": "none", "Sigmoid": "sigmoid", "Tanh": "tanh"}


def recipe(model: Any, tokenizer: Any, checkpoint: Checkpoint | None, wanted: int | None) -> Recipe:
    saved = sentences.sentences_of(checkpoint)
    pool = pooling.Pool(checkpoint, saved.stages) if checkpoint and saved.stages else None
    if saved.do_lower_case and hasattr(tokenizer, "backend_tokenizer"):
        own = tokenizer.backend_tokenizer
        steps = [normalizers.Lowercase(), *([own.normalizer] if own.normalizer else [])]
        own.normalizer = normalizers.Sequence(steps)
    # sentence-transformers' limit stands in for the tokenizer's, also where it is higher.
    tokenizer.model_max_length = max(tokenizer.model_max_length, saved.max_seq_length or 0)
    limit = reading.limit_of(model.config, tokenizer)
    cut_at = saved.max_seq_length or limit
    # Where texts are cut at the model's limit, the program must take all that is left.
    is_classifier = common.has_head(model, "ForSequenceClassification")
    cuts = pool is not None or (is_classifier and model.config.num_labels == 1)
    usual = max(_USUAL_LENGTH, cut_at or 0) if cuts else _USUAL_LENGTH
    length = checked_length(wanted, limit, usual)

    parts = {"forward": (forward := encoders.for_text(model, tokenizer, length))}
    try:
        token = getattr(model.config, "pad_token_id", None)
        token = tokenizer.pad_token_id if token is None else token
        padding = reading.harmless_padding(forward, token, model.dtype)
        how = reading.reading_of(tokenizer, list(forward.inputs), length, cut_at, padding)
        if pool and common.is_bare(model):
            parts["pool"] = _pooling(pool, forward)
            task = _embedding(parts["pool"], saved, tokenizer, how)
        else:
            task = _of_head(model, tokenizer, saved, how)
    except NoTask as refusal:
        task = refusal.record()
    return common.recipe_of(parts, task)


def _pooling(pool: pooling.Pool, forward: Part) -> Part:
    states, tokens = forward.first_output(), forward.inputs["input_ids"]
    mask = forward.inputs.get("attention_mask", torch.ones_like(tokens))
    inputs = {"states": states.contiguous(), "attention_mask": mask}
    return Part(pool.to(states.device), inputs, forward.sizes)


def _embedding(pool: Part, saved: Sentences, tokenizer: Any, how: Reading) -> Record:
    prompts = {"query": "", "document": ""} | {n: text or "" for n, text in saved.prompts.items()}
    settings = embedding.Embedding.Settings(
        how,
        width=pool.first_output()[:, : saved.truncate_dim].shape[1],
        prompts=prompts,
        default_prompt=prompts.get(saved.default_prompt_name or "", ""),
        pools_prompt=bool(pool.module.includes_prompt),
        special_tokens=tokenizer.all_special_ids,
    )
    return embedding.Embedding.record(settings)


def _of_head(model: Any, tokenizer: Any, saved: Sentences, how: Reading) -> Record:
    config = model.config
    if common.has_head(model, "ForSequenceClassification"):
        scoring = _pair_scoring(config, saved)
        classifying = classification.TextClassification
        return classifying.record(classifying.Settings(how, common.labels_of(config), scoring))
    if common.has_head(model, "ForTokenClassification"):
        prefix = getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None)
        tagging, names = entities.TokenClassification, common.names_of(config)
        return tagging.record(tagging.Settings(how, names, tokenizer.unk_token_id, bool(prefix)))
    if common.is_bare(model):
        return embedding.TokenStates.record(how)
    raise NoTask(f"there is no task for the head of {type(model).__name__}")


def _pair_scoring(config: Any, saved: Sentences) -> labels.Scoring:
    """A cross-encoder's activation has been saved in three places over time."""
    if saved.prompts.get(saved.default_prompt_name or ""):
        sentences.refuse("default prompt of a cross-encoder")
    path = (
        saved.activation_fn
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    if path is None:
        return "sigmoid" if config.num_labels == 1 else "none"
    if not path.startswith("torch.") or (name := path.rpartition(".")[2]) not in _ACTIVATIONS:
        sentences.refuse(f"activation {path}")
    return _ACTIVATIONS[name]
