"""Finds how a model type can be built and called, and which sizes vary. It asks eager alone."""

import hashlib
import inspect
from dataclasses import dataclass, replace

import torch
from torch.utils import _pytree as pytree
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from tests.architectures.configs import RECIPES, build
from tests.architectures.inputs import TURNS, Feed, candidates

# It was fixed before any model was tried. Another would be another test, so it stays.
SEED = 0


@dataclass(frozen=True)
class Plan:
    model_type: str
    recipe: str
    feed: Feed


def in_drawn_order():
    """Every model type, shuffled. One that transformers adds leaves the others in their order."""
    return sorted(
        MODEL_MAPPING_NAMES, key=lambda n: hashlib.sha256(f"{SEED} {n}".encode()).digest()
    )


def run_eagerly(model, inputs):
    with torch.no_grad():
        outputs = model(**pytree.tree_map_only(torch.Tensor, torch.clone, inputs))
    return [leaf for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, torch.Tensor)]


def try_eagerly(model, inputs):
    """The results, or None if eager does not take these inputs."""
    try:
        return run_eagerly(model, inputs)
    except Exception:
        return None


def _varies(model, feed, name):
    example = feed.sizes(0)
    others = dict.fromkeys(feed.sizes(turn)[name] for turn in range(TURNS))
    return any(
        try_eagerly(model, feed.make({**example, name: size}))
        for size in others
        if size != example[name]
    )


def _substitute(feed, dimensions):
    shapes = {name: tuple(dimensions.get(d, d) for d in s) for name, s in feed.shapes.items()}
    return replace(feed, shapes=shapes)


def _most_dynamic(model, feed):
    """The feed with a number for each size at which eager takes only the example's."""
    if "height" in feed.names and not _varies(model, feed, "height"):
        options = [_substitute(feed, {"height": "side", "width": "side"})]
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            constants = {**feed.constants, "interpolate_pos_encoding": True}
            options += [replace(each, constants=constants) for each in (feed, *options)]
        for option in options:
            name = "side" if "side" in option.names else "height"
            if try_eagerly(model, option.make(option.sizes(0))) and _varies(model, option, name):
                feed = option
                break
    fixed = {name: n for name, n in feed.sizes(0).items() if not _varies(model, feed, name)}
    return _substitute(feed, fixed)


def _check(model, feed):
    inputs = feed.make(feed.sizes(0))
    results = run_eagerly(model, inputs)
    if not results or any(x.isnan().any() for x in results):
        raise ValueError("eager gives no tensor, or NaN")
    if not all(map(torch.equal, results, run_eagerly(model, inputs))):
        raise ValueError("two eager calls give different results")


def _describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:200]


def find_plan(model_type):
    """A plan, or the reason why there is none."""
    reasons = []
    for recipe in RECIPES:
        try:
            model = build(model_type, recipe)
            feeds = list(candidates(model))
        except Exception as error:
            reasons.append(f"it cannot be built small: {_describe(error)}")
            continue
        if not feeds:
            return "it takes no text, images or sound"
        for feed in feeds:
            try:
                _check(model, feed)
            except Exception as error:
                reason = f"it does not run on generic inputs: {_describe(error)}"
                continue
            if (feed := _most_dynamic(model, feed)).names:
                return Plan(model_type, recipe, feed)
            reason = "it runs at one size only"
        reasons.append(reason)
    return "; or ".join(dict.fromkeys(reasons))
