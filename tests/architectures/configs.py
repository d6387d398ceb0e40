"""Builds a base model of transformers small, by the usual names of its config's fields."""

import re

import torch
import transformers

# Tried in turn. Some configs tie other fields to the size of a head, or to the width.
RECIPES = "narrow", "same head size", "same width"
MAX_ELEMENTS = 30_000_000
LAYERS, HEADS, HEAD_SIZE, VOCABULARY, EXPERTS = 2, 4, 16, 320, 4

_PART = r"((encoder|decoder|text|vision|audio|speech_encoder)_)?"
_LAYERS = re.compile(rf"(num_|n_)?{_PART}(num_)?(hidden_)?layers?|depth|num_blocks")
_HEADS = re.compile(rf"(num_|n_)?{_PART}(num_)?(attention_)?heads?")
_GROUPS = re.compile(r"\w*(key_value|kv)_heads")
_HEAD_SIZE = re.compile(r"(attention_|global_)?head_(dim|size)|d_kv|d_head|kv_channels")
_WIDTH = re.compile(
    rf"{_PART}(out_)?(hidden_(size|dim)|embed_dim)|d_model|n_embd|dim|emb_dim|d_embed|"
    r"embedding_(size|dim)|word_embed_proj_dim|projection_dim|cross_attention_hidden_size"
)
_INNER = re.compile(r"\w*(intermediate_size|ffn_dim|ffn_hidden_size)\w*|d_ff|dff|d_inner|n_inner")
_LIMITS = {
    re.compile(r"\w*vocab_size\w*"): VOCABULARY,
    re.compile(r"(moe_)?(num|n)_(local_|routed_)?experts"): EXPERTS,
    re.compile(r"num_experts_per_tok(en)?|moe_(top_?)?k|top_k_experts"): 2,
    re.compile(r"num_frames|frames_per_clip"): 4,
    re.compile(r"n_group|topk_group|first_k_dense_replace"): 1,
    re.compile(r"num_kv_shared_layers"): 0,
    re.compile(r"\w*lora_rank"): 32,
    re.compile(r"sliding_window"): 16,
}
# These name layers that may be gone, and a config works them out anew.
_DERIVED = "out_features", "out_indices", "stage_names", "per_layer_config"
_STAGES = re.compile(r"depths|num_block_repeats|block_sizes")
_TOKEN = re.compile(r"\w*(token_ids?|token_index|pad_index|padding_idx)")


def _first(fields, pattern):
    return next((v for k, v in fields.items() if pattern.fullmatch(k) and type(v) is int), None)


def _widths(fields, recipe):
    """The new value for each kind of width."""
    width, heads = _first(fields, _WIDTH), _first(fields, _HEADS)
    if recipe == "same width" or "depths" in fields:  # Stages multiply the width themselves.
        return {}
    size, count = HEAD_SIZE, HEADS
    if recipe == "same head size" and width and heads:
        size, count = _first(fields, _HEAD_SIZE) or width // heads, 2
    groups = count if _first(fields, _GROUPS) == heads else count // 2
    widths = {_WIDTH: size * count, _HEADS: count, _GROUPS: groups, _INNER: 96}
    has_parts = any("rope_head_dim" in name for name in fields)  # Then `head_dim` is one of them.
    return widths if has_parts else {**widths, _HEAD_SIZE: size}


def _two_layers(values):
    """Of a list with an entry for each layer, two that differ if any do."""
    return [values[0], next((value for value in values if value != values[0]), values[0])]


def shrink(fields, recipe):
    """The fields of a config, and of the configs in it, for a small model of the same kind."""
    layers, widths = _first(fields, _LAYERS), _widths(fields, recipe)
    limits = {**_LIMITS, _LAYERS: LAYERS, _INNER: 96}

    def token(value):
        return value if value < VOCABULARY else VOCABULARY - 1 - value % 199

    def small(name, value):
        if isinstance(value, dict):
            return shrink(value, recipe) if "model_type" in value or "config" in name else value
        if name == "use_cache":
            return False
        if value is None and name in ("head_dim", "num_experts_per_tok"):  # Some have no default.
            return widths.get(_HEAD_SIZE) if name == "head_dim" else 2
        if isinstance(value, list | tuple) and value:
            if _TOKEN.fullmatch(name):
                return [token(each) for each in value]
            if _STAGES.fullmatch(name) and type(value[0]) is int:
                return [min(depth, LAYERS) for depth in value]
            if len(value) == layers and layers > LAYERS and "depths" not in fields:
                return [small(name, each) for each in _two_layers(value)]
        if type(value) is not int or (name == "num_layers" and "depths" in fields):
            return value
        if _TOKEN.fullmatch(name):
            return token(value)
        if name == "image_size" and recipe != "same width":
            patch = fields.get("patch_size")
            return min(value, 4 * patch if type(patch) is int and patch >= 8 else 64)
        for pattern, width in widths.items():
            if pattern.fullmatch(name):
                return width
        return min([value, *(limit for key, limit in limits.items() if key.fullmatch(name))])

    dropped = _DERIVED if layers and layers > LAYERS and "depths" not in fields else ()
    return {name: small(name, value) for name, value in fields.items() if name not in dropped}


def build(model_type, recipe):
    """The same model each time, with random weights."""
    kind = transformers.CONFIG_MAPPING[model_type]
    config = kind.from_dict(shrink(kind().to_dict(), recipe))
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    if (count := sum(x.numel() for x in (*model.parameters(), *model.buffers()))) > MAX_ELEMENTS:
        raise ValueError(f"it still has {count:,} weights")
    transformers.set_seed(0)
    model = transformers.AutoModel.from_config(config, dtype=torch.float32)
    model.eval().requires_grad_(False)
    # Biases and gates often start at zero, which would hide a mistake in what they touch.
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter += 0.02 * torch.randn_like(parameter)
    return model
