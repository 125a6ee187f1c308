"""Tiny seeded models of transformers', saved as the Hub would hold them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
}
WORDS = {"vocab_size": 258, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
TEMPLATE = (
    "{% for each in messages %}<s>{{ each.role }}: {{ each.content | trim }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>bot:{% endif %}"
)


def tokenizer():
    """One token for each byte, so that a character may take several."""
    words = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    own = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    own.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    own.decoder = decoders.ByteLevel()
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, chat_template=TEMPLATE, **special
    )


def causal(kind="llama", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, **SIZES | WORDS | {"num_key_value_heads": 2} | options
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def chat_model():
    model = causal(max_position_embeddings=320)
    model.generation_config.repetition_penalty = 1.3
    return model


def with_rules(model):
    rules = {"no_repeat_ngram_size": 3, "bad_words_ids": [[7], [40, 41]], "min_new_tokens": 4}
    rules |= {"suppress_tokens": list(range(100, 140)), "sequence_bias": [[[50], 1.5]]}
    model.generation_config.update(**rules, begin_suppress_tokens=list(range(2, 60)))
    return model


LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [2.0, 4.0, 8.0, 16.0],
}
TWO_KINDS = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
CONTEXT = {"max_position_embeddings": 600}
ARCHITECTURES = {
    "windows": lambda: causal(
        "gemma3_text", **TWO_KINDS, **CONTEXT, sliding_window=24, head_dim=16
    ),
    "long_rope": lambda: causal(
        "phi3", **CONTEXT, original_max_position_embeddings=48, rope_parameters=dict(LONG_ROPE)
    ),
    "experts": lambda: causal(
        "gpt_oss",
        **TWO_KINDS,
        **CONTEXT,
        sliding_window=16,
        head_dim=12,
        num_local_experts=4,
        num_experts_per_tok=2,
    ),
    "learned_positions": lambda: with_rules(causal("gpt2", **CONTEXT)),
    "own_attention": lambda: causal("codegen", **CONTEXT, rotary_dim=4),
}


def generated(model, tokens, count, **options):
    """Token by token and with no cache, which is right past a first context too."""
    ids = torch.tensor([tokens])
    options = {"do_sample": False, "use_cache": False, "max_new_tokens": count} | options
    output = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return output[0, len(tokens) :].tolist()


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
