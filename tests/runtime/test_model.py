"""The life of a model: methods, state, clones, closing and pickling."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest

import rushlight
from rushlight import InputError, RunError, ShapeError
from tests.runtime import samples


def test_state_lasts_until_it_is_reset_and_is_not_shared_between_loads():
    data = samples.counter().to_bytes()
    model = rushlight.load(data)
    assert [model([1, 2]).tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    assert rushlight.load(data)([0, 0]).tolist() == [10, 20]
    model.reset()
    assert model([0, 0]).tolist() == [10, 20]


def test_state_is_copied_out_and_in():
    model = samples.counter().load()
    assert (list(model.state), "other" in model.state) == (["total"], False)
    model.state["total"][:] = 0
    assert model.state["total"].tolist() == [10, 20]
    value = np.array([1, 2], np.float32)
    model.state["total"] = value
    assert (model([1, 1]).tolist(), value.tolist()) == ([2, 3], [1, 2])
    with pytest.raises(ShapeError, match=r"shape \[3\], but that state has shape \[2\]"):
        model.state["total"] = [1, 2, 3]
    with pytest.raises(KeyError):
        model.state.update({"total": [0, 0], "other": [0]})
    assert model.state["total"].tolist() == [2, 3]


@pytest.mark.parametrize("duplicate", [rushlight.Model.clone, copy.copy, copy.deepcopy])
def test_a_clone_starts_from_the_present_state_and_outlives_its_source(duplicate):
    with samples.counter().load() as model:
        model([1, 1])
        clone = duplicate(model)
        model([5, 5])
    assert clone([1, 1]).tolist() == [12, 22]
    clone.reset()
    assert clone.state["total"].tolist() == [10, 20]


def test_methods_are_called_by_name():
    model = samples.everything().load(operators={"test::scale": np.multiply})
    assert list(model.methods) == ["lookup", "count", "custom", "endless", "append"]
    assert model.methods["lookup"]([2], x=[1]).tolist() == [7]
    with pytest.raises(InputError, match=r"no method forward\. It has lookup, count"):
        model([2], [1])


def test_a_closed_model_refuses_everything_but_its_outputs_live_on():
    model = samples.counter().load()
    x = np.ones(2, np.float32)
    output, method, state = model(x), model.methods["forward"], model.state
    model.close()
    model.close()
    uses = [lambda: model(x), lambda: method([1, 1]), lambda: state["total"], lambda: model._target]
    for use in (*uses, model.reset, model.clone, model.describe):
        with pytest.raises(RunError, match="the model is closed"):
            use()
    assert output.tolist() == [11, 21]
    assert repr(model).startswith("<closed rushlight.Model forward(")


def test_a_model_pickles_by_its_path_with_its_options_and_state(tmp_path, monkeypatch):
    size = samples.counter().save(tmp_path / "model.rush").stat().st_size
    monkeypatch.chdir(tmp_path)
    model = rushlight.load("model.rush", threads=3)
    model([1, 1])
    monkeypatch.chdir(tmp_path.parent)
    pickled = pickle.dumps(model)
    restored = pickle.loads(pickled)
    assert len(pickled) < size
    assert (restored._threads, restored([1, 1]).tolist()) == (3, [12, 22])


def test_a_method_can_be_given_to_a_pool_of_processes(tmp_path):
    model = rushlight.load(samples.counter().save(tmp_path / "model.rush"))
    model([1, 1])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(model.methods["forward"], ([1, 1],)).tolist() == [12, 22]


def test_a_model_without_a_path_pickles_by_its_bytes():
    assert pickle.loads(pickle.dumps(samples.lookup().load()))([2], [1]).tolist() == [7]
