"""The configs of tiny models, with awkward sizes."""

PAD_ID = 2  # of a byte that no row has
# No size is a multiple of a vector or of NF4's block, and the heads do not add up to the width.
AWKWARD = {
    "vocab_size": 331,
    "hidden_size": 42,
    "intermediate_size": 67,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "max_position_embeddings": 96,
    "initializer_range": 0.15,
    "tie_word_embeddings": True,
}
# Takes the kernels' vector paths, and attention without padding.
# Its rows are whole NF4 blocks: with AVX-512, bitsandbytes expands other multiples of 16 wrongly.
ALIGNED = {
    "vocab_size": 336,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "head_dim": 16,
}


BART = {
    "vocab_size": 331,
    "d_model": 42,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 6,
    "decoder_attention_heads": 3,
    "encoder_ffn_dim": 67,
    "decoder_ffn_dim": 53,
    "max_position_embeddings": 96,
    "init_std": 0.15,
    "dropout": 0.0,
    "decoder_start_token_id": 1,
    "forced_eos_token_id": 1,
    "pad_token_id": PAD_ID,
}
PHI = {name: size for name, size in AWKWARD.items() if name != "head_dim"} | {
    "hidden_size": 60,
    "partial_rotary_factor": 0.4,
    "tie_word_embeddings": False,
}
FAMILIES = {
    "llama": AWKWARD,
    "mistral": {**AWKWARD, "sliding_window": 7},
    "qwen2": {**AWKWARD, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": AWKWARD,
    "phi": PHI,
    "bart": BART,
}

PADDED = {**AWKWARD, "pad_token_id": PAD_ID}
# LongRoPE's factors change within the rows' lengths, and within an answer.
PHI3 = {name: size for name, size in PADDED.items() if name != "head_dim"} | {
    "hidden_size": 60,
    "sliding_window": 11,
    "original_max_position_embeddings": 16,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.6,
        "short_factor": [1.0, 1.1, 1.3],
        "long_factor": [1.5, 3.0, 8.0],
    },
}
MINISTRAL3 = PADDED | {
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 500.0,
        "factor": 12.0,
        "original_max_position_embeddings": 8,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.3,
    }
}
WINDOWED = {**PADDED, "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA3 = WINDOWED | {
    "query_pre_attn_scalar": 100,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 3000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}
GEMMA4 = WINDOWED | {
    "global_head_dim": 16,
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": 331,
}
GEMMA4_SHARING = GEMMA4 | {
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention", *WINDOWED["layer_types"] * 2],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 22,
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
EXPERTS = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 19,
    "router_aux_loss_coef": 0.0,
}
QWEN3_5 = PADDED | {
    "tie_word_embeddings": False,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 9,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.6,
        "mrope_section": [1, 1, 1],
    },
}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 42}


def wrapped(text, tower, **more):
    return {
        "text_config": text,
        "vision_config": tower,
        "tie_word_embeddings": text["tie_word_embeddings"],
        **more,
    }


# By model_type. tests/models/test_decoders.py compares each with transformers.
DECODERS = {
    "gemma2": {
        **PADDED,
        "sliding_window": 7,
        "query_pre_attn_scalar": 30,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gemma3_text": GEMMA3,
    "gemma3": wrapped(GEMMA3, {**TOWER, "image_size": 8, "patch_size": 2}, mm_tokens_per_image=4),
    "phi3": PHI3,
    "ministral": WINDOWED,
    "mistral3": wrapped(
        {**MINISTRAL3, "model_type": "ministral3", "tie_word_embeddings": False},
        {**TOWER, "head_dim": 4, "image_size": 8, "patch_size": 2},
    ),
    "smollm3": {**PADDED, "no_rope_layer_interval": 2},
    "qwen3_moe": {**PADDED, **EXPERTS, "num_hidden_layers": 3, "mlp_only_layers": [1]},
    "mixtral": {**PADDED, "num_local_experts": 4, "router_aux_loss_coef": 0.0},
    "qwen3_5": wrapped(QWEN3_5, QWEN_TOWER),
    "qwen3_5_moe_text": {**QWEN3_5, **EXPERTS, "shared_expert_intermediate_size": 23},
    "gemma4": wrapped(
        GEMMA4_SHARING, {**TOWER, "num_key_value_heads": 2, "head_dim": 4, "position_embedding_size": 8}
    ),
    "gemma4_text": {
        **GEMMA4,
        **KEYS_AS_VALUES,
        "enable_moe_block": True,
        "num_experts": 5,
        "top_k_experts": 2,
        "moe_intermediate_size": 19,
    },
    "gemma4_unified_text": {**WINDOWED, **KEYS_AS_VALUES, "global_head_dim": 16},
}
MIXTURES = ["qwen3_moe", "mixtral", "qwen3_5_moe_text", "gemma4_text"]

T5 = {
    "vocab_size": 331,
    "d_model": 42,
    "d_kv": 10,
    "d_ff": 67,
    "num_layers": 3,
    "num_decoder_layers": 2,
    "num_heads": 6,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
    "dropout_rate": 0.0,
    "pad_token_id": PAD_ID,
    "decoder_start_token_id": PAD_ID,
}
FLAN_T5 = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
ENCODER_DECODERS = {
    "t5": T5,
    "mbart": {**BART, "scale_embedding": True},
    "m2m_100": {
        **BART,
        "encoder_ffn_dim": 69,
        "attention_dropout": 0.0,
        "encoder_layerdrop": 0.0,
        "decoder_layerdrop": 0.0,
    },
    "pegasus": {**BART, "activation_function": "relu", "scale_embedding": True},
}
ENCODER = {key: AWKWARD[key] for key in AWKWARD if key not in ("head_dim", "num_key_value_heads")}
BERT = {**ENCODER, "pad_token_id": PAD_ID, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
ENCODERS = {
    "bert": BERT,
    "roberta": {**BERT, "type_vocab_size": 1},
    "xlm-roberta": {**BERT, "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "distilbert": {"vocab_size": 331, "dim": 42, "hidden_dim": 67, "n_layers": 2, "n_heads": 6}
    | {"initializer_range": 0.15, "pad_token_id": PAD_ID}
    | dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0),
    "modernbert": {**ENCODER, "hidden_size": 60, "num_hidden_layers": 4, "local_attention": 8}
    | {"pad_token_id": PAD_ID, "cls_token_id": 0, "sep_token_id": 1, "classifier_pooling": "mean"},
}
EVERY_FAMILY = FAMILIES | DECODERS | ENCODER_DECODERS | ENCODERS
