"""The draw and the judge of the architectures. `make architectures` judges the compiler."""

import numpy as np
import pytest

from tests.architectures.configs import shrink
from tests.architectures.eligibility import find_plan
from tests.architectures.inputs import TURNS, Feed
from tests.architectures.judge import difference


def test_a_config_and_those_in_it_shrink_by_the_names_of_their_fields():
    text = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}
    text |= {"num_hidden_layers": 3, "layer_types": ["local", "local", "full"], "rope_theta": 10000}
    assert shrink({"text_config": text}, "narrow")["text_config"] == {
        "hidden_size": 64,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "layer_types": ["local", "full"],
        "rope_theta": 10000,
    }


def test_masks_pad_on_either_side_and_hide_no_whole_text():
    feed = Feed({"input_ids": ("batch", "seq"), "attention_mask": ("batch", "seq")})
    masks = [feed.make(feed.sizes(turn), turn)["attention_mask"] for turn in range(TURNS)]
    assert all(mask.any(1).all() for mask in masks)
    assert not all(mask[:, 0].all() for mask in masks)
    assert not all(mask[:, -1].all() for mask in masks)


@pytest.mark.parametrize("error", [0.01, np.nan, np.inf])
def test_the_judge_notices_one_element_that_is_off(error):
    expected = np.array([1, 2, np.finfo(np.float32).min, np.nan], np.float32)
    results = expected.copy()
    assert difference([results], [expected], lambda: [expected]) is None
    results[0] += error
    assert difference([results], [expected], lambda: [expected])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dynamic"),
    [
        ("bert", ["batch", "seq"]),
        ("t5", ["batch", "seq", "target"]),
        ("resnet", ["batch", "height", "width"]),
        ("whisper", ["batch", "target"]),
    ],
)
def test_the_sizes_that_eager_lets_vary_are_dynamic(name, dynamic):
    assert find_plan(name).feed.names == dynamic
