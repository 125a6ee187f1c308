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


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
