"""Generic inputs for a model, chosen by the names in the signature of its `forward`."""

import inspect
import itertools
from dataclasses import dataclass, field, replace

import torch
import transformers

# The first of each is the example's. Images are in eighths of the config's size.
_SIZES = {
    "batch": (2, 1, 3, 1, 4, 2, 3),
    "seq": (9, 1, 17, 40, 2, 70, 16),
    "target": (5, 1, 12, 3, 1, 33, 16),
    "samples": (4000, 1600, 6400, 5001, 3333, 8000, 2560),
    "frames": (48, 16, 100, 61, 33, 200, 64),
    "height": (8, 12, 16, 8, 9, 4, 8),
    "width": (8, 12, 8, 16, 11, 4, 8),
    "side": (8, 12, 16, 4, 9, 24, 8),
}
TURNS = len(_SIZES["batch"])
_MASKS = "attention_mask", "decoder_attention_mask"
# How many tokens may stand for a small image. Eager refuses the wrong numbers.
_PLACEHOLDERS = 64, 32, 16, 8, 4, 2, 1
_IDS = 5, 100  # above the usual special tokens, and below those that `shrink` renumbers


@dataclass(frozen=True)
class Feed:
    """The inputs of a call. A dimension is an integer, or the name of a dynamic size."""

    shapes: dict[str, tuple[int | str, ...]]
    constants: dict[str, bool] = field(default_factory=dict)
    image_size: tuple[int, int] = (64, 64)
    vocabulary: int = _IDS[1]
    prefix: tuple[int, ...] = ()  # of each text: the tokens that an image takes the place of

    @property
    def names(self):
        dimensions = itertools.chain(*self.shapes.values())
        return list(dict.fromkeys(d for d in dimensions if isinstance(d, str)))

    def sizes(self, turn):
        height, width = self.image_size
        scales = {"height": height / 8, "width": width / 8, "side": height / 8}
        sizes = {name: int(_SIZES[name][turn] * scales.get(name, 1)) for name in self.names}
        return {name: n + len(self.prefix) * (name == "seq") for name, n in sizes.items()}

    def declared(self):
        return {name: ", ".join(map(str, shape)) for name, shape in self.shapes.items()}

    def make(self, sizes, turn=0):
        """Masks are full in some turns, and in others pad on the right or on the left."""
        rng, inputs = torch.Generator().manual_seed(turn), {}
        for name, dimensions in self.shapes.items():
            shape = [sizes.get(d, d) for d in dimensions]
            if name in _MASKS:
                lengths = torch.randint(1, shape[1] + 1, (shape[0], 1), generator=rng)
                mask = (torch.arange(shape[1]) < lengths) | (turn in (0, 3))
                inputs[name] = (mask.flip(1) if turn == TURNS - 1 else mask).long()
            elif name.endswith("_ids"):
                inputs[name] = torch.randint(_IDS[0], self.vocabulary, shape, generator=rng)
            else:
                inputs[name] = torch.randn(shape, generator=rng)
        if self.prefix:
            inputs["input_ids"][:, : len(self.prefix)] = torch.tensor(self.prefix)
        return {**inputs, **self.constants}


def _setting(config, names, default):
    """The first of these fields in the config, or else in a config within it."""
    pending = [config]
    for each in pending:
        for name in names:
            if value := vars(each).get(name):
                return value
        pending += [v for v in vars(each).values() if isinstance(v, transformers.PreTrainedConfig)]
    return default


def _layouts(config):
    """For each main input, the shapes that it commonly has."""
    channels = _setting(config, ["num_channels", "in_channels"], 3)
    channels = channels if isinstance(channels, int) else 3
    clip = _setting(config, ["num_frames", "frames_per_clip"], 2)
    names = ["num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim"]
    bins = _setting(config, [*names, "feature_size", "input_feat_size"], 80)
    window = 2 * _setting(config, ["max_source_positions"], 50)
    video = ("batch", clip, channels, "height", "width")
    return {
        "input_ids": [("batch", "seq")],
        "pixel_values": [("batch", channels, "height", "width"), video],
        "pixel_values_videos": [video],
        "input_values": [
            ("batch", "samples"),
            ("batch", 1, "samples"),
            ("batch", _setting(config, ["max_length"], 100), bins),
        ],
        "input_features": [
            ("batch", "frames", bins),
            ("batch", bins, "frames"),
            ("batch", bins, window),
        ],
    }


def _combinations(layouts, parameters):
    """The shapes of each subset of the main inputs, with their masks and then without."""
    for count in range(len(layouts), 0, -1):
        for names in itertools.combinations(layouts, count):
            for chosen in itertools.product(*(layouts[name] for name in names)):
                shapes = dict(zip(names, chosen, strict=True))
                # The mask belongs to the text, or else to the sound.
                lengths = [d for s in chosen for d in s if d in ("seq", "samples", "frames")]
                masks = {"attention_mask": ("batch", lengths[0])} if lengths else {}
                if "decoder_input_ids" in parameters:
                    shapes["decoder_input_ids"] = "batch", "target"
                    masks["decoder_attention_mask"] = "batch", "target"
                if masks := {name: shape for name, shape in masks.items() if name in parameters}:
                    yield {**shapes, **masks}
                yield shapes


def candidates(model):
    """The feeds to try, with those that use more of the model first."""
    parameters, config = inspect.signature(model.forward).parameters, model.config
    layouts = {name: shapes for name, shapes in _layouts(config).items() if name in parameters}
    size = _setting(config, ["image_size"], 64)
    size = (size, size) if isinstance(size, int) else (size[0], size[-1])
    vocabulary = min(_setting(config, ["vocab_size"], _IDS[1]), _IDS[1])
    constants = {"use_cache": False} if "use_cache" in parameters else {}
    placeholder = _setting(config, ["image_token_id", "image_token_index"], None)
    for shapes in _combinations(layouts, parameters):
        feed = Feed(shapes, constants, size, vocabulary)
        if placeholder and {"input_ids", "pixel_values"} <= set(shapes):
            yield from (replace(feed, prefix=(placeholder,) * n) for n in _PLACEHOLDERS)
        yield feed
