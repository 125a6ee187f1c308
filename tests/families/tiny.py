"""A tiny seeded model of any architecture of transformers', from its config class."""

import inspect

import torch
import transformers

VOCABULARY, CONTEXT, WINDOW = 258, 320, 24
_SMALL = {
    32: "hidden_size d_model n_embd n_embed dim emb_dim embedding_size embedding_dim embed_dim "
    "word_embed_proj_dim attention_hidden_size lru_width input_embedding_size "
    "output_embedding_size out_hidden_size",
    64: "intermediate_size ffn_dim d_ff d_inner n_inner dff decoder_ffn_dim encoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size intermediate_size_mlp "
    "expert_ffn_hidden_size shared_intermediate_size moe_shared_expert_intermediate_size "
    "dense_intermediate_size expert_intermediate_size dim_ff mamba_d_ssm block_ff_dim",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads "
    "encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts "
    "linear_num_value_heads linear_num_heads qk_rope_head_dim rotary_dim swa_num_attention_heads "
    "mamba_dt_rank time_step_rank laurel_rank zero_expert_num index_n_heads",
    2: "num_key_value_heads kv_n_heads linear_num_key_heads num_experts_per_tok moe_topk moe_k "
    "swa_num_key_value_heads top_k_experts num_global_key_value_heads",
    1: "n_group topk_group n_groups mamba_n_groups",
    8: "head_dim d_head dim_head kv_channels v_head_dim qk_nope_head_dim linear_key_head_dim "
    "linear_value_head_dim linear_head_dim attention_head_dim mamba_d_state state_size "
    "ssm_state_size mamba_n_heads mamba_num_heads n_mamba_heads mamba_d_head mamba_head_dim "
    "mamba_headdim hidden_size_per_layer_input swa_head_dim global_head_dim index_head_dim",
    16: "kv_lora_rank q_lora_rank chunk_size mamba_chunk_size",
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    CONTEXT: "max_position_embeddings n_positions max_seq_len max_target_positions",
    WINDOW: "sliding_window attention_chunk_size attention_window_size window_size",
}
SMALL = {name: value for value, names in _SMALL.items() for name in names.split()}
DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers")
# What the sizes above leave out of step.
OWN = {
    "gemma3n_text": {
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "expert_layer_period": 2},
    "bamba": {"attn_layer_indices": [1]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "mamba2": {"num_heads": 8},
    **{name: {"head_dim": 8} for name in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    "nemotron": {"num_key_value_heads": 2},
    "deepseek_v2": {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1},
    "dots1": {"num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "kv_n_heads": 2, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 32, "ffn_hidden_size": 64},
    },
    "kolibri1_1": {"head_dim": 16, "index_num_heads": 2, "index_layers": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 64},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [2, 1, 1],
            }
        }
    },
    **{
        name: {"per_layer_config": None, "shared_experts_intermediate_size": 64}
        for name in ("dots3_note", "dots3_note_text")
    },
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 8,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "zaya": {"num_experts_per_tok": 1},
    "zamba": {
        "num_hidden_layers": 4,
        "layers_block_type": ["mamba", "hybrid"] * 2,
        "attention_hidden_size": 64,
        "attention_head_dim": 16,
        "n_mamba_heads": 2,
    },
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "mamba_ngroups": 1},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"], "local_attn_chunk_length": 16},
    "xmod": {"default_language": "en_XX"},
}


def _shrunk(kind, usual, own):
    takes, values = inspect.signature(kind.__init__).parameters, vars(usual)
    chosen = {}
    for name in takes.keys() & values.keys():
        value = values[name]
        if isinstance(value, transformers.PreTrainedConfig):
            chosen[name] = _shrunk(type(value), value, OWN.get(value.model_type, {}))
        elif name in SMALL and type(value) is int and value > 0:
            chosen[name] = SMALL[name]
        elif name.endswith("_token_id") and value is not None:
            chosen[name] = 1 if name.startswith(("eos", "pad")) else 0
    if "kv_lora_rank" in chosen:  # Latent attention derives these.
        chosen |= {"num_key_value_heads": 4} | ({"head_dim": 4} if "head_dim" in chosen else {})
    kinds = own.get("layer_types") or list(dict.fromkeys(values.get("layer_types") or ()))
    kinds = kinds * 2 if len(kinds) == 1 else kinds
    chosen |= {name: len(kinds) or 2 for name in DEPTHS if name in takes}
    optional = {"initializer_range": 0.15, "is_decoder": True, "first_k_dense_replace": 1}
    optional |= {"layer_types": kinds} if kinds else {}
    return kind(**chosen | {name: v for name, v in optional.items() if name in takes} | own)


def causal(model_type):
    kind = transformers.CONFIG_MAPPING[model_type]
    config = _shrunk(kind, kind(), OWN.get(model_type, {}))
    with torch.device("meta"):
        size = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    if size > 30e6:
        raise ValueError(f"it still has {size:,} weights")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, each in model.named_parameters():
        if ("gate" in name or "router" in name) and each.dim() > 1 and not each.any():
            each.data.normal_(std=0.15)  # Or all experts would tie.
    return model
