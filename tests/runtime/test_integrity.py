"""Damaged weights, and files that change under a model, never give another answer."""

import os
import pickle
import shutil
import time

import numpy as np
import pytest

import rushlight
from rushlight import FormatError, ptd
from rushlight.format.rush import bundle
from tests.runtime import samples
from tests.runtime.samples import LARGE_TABLE, TABLE


def answer(model):
    return model([2], [0.0]).item()


def damaged(data, key, offset=0):
    with ptd.open(data) as file:
        position = data.rindex(bytes(file.raw(key))) + offset
    return data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("elements", [50, 1023, 1040, 16_385, 70_001, len(LARGE_TABLE)])
def test_a_damaged_weight_fails_the_first_call_and_all_later_ones(elements, threads):
    data = samples.lookup(LARGE_TABLE[:elements]).to_bytes()
    assert answer(rushlight.load(data, threads=threads)) == 6
    for offset in (0, 2 * elements + 1, 4 * elements - 1):
        model = rushlight.load(damaged(data, "table", offset), threads=threads)
        for _ in range(2):
            with pytest.raises(FormatError, match="damaged: the weight table fails its checksum"):
                answer(model)


def test_verify_checks_at_load_or_not_at_all():
    data = damaged(samples.lookup().to_bytes(), "table")
    assert answer(rushlight.load(data, verify=False)) == 6
    with pytest.raises(FormatError, match="the weight table fails its checksum"):
        rushlight.load(data, verify=True)


def test_a_method_checks_only_the_weights_that_it_reads():
    data = damaged(samples.everything().to_bytes(), "table")
    model = rushlight.load(data, operators={"test::scale": np.multiply})
    assert model.methods["count"]([1, 1]).tolist() == [11, 21]
    with pytest.raises(FormatError, match="table"):
        model.methods["lookup"]([2], [0.0])


def test_the_first_value_of_a_state_is_checked():
    model = rushlight.load(damaged(samples.counter().to_bytes(), "total"))
    for use in (lambda: model([1, 1]), lambda: model.state["total"], model.clone):
        with pytest.raises(FormatError, match="total"):
            use()


def copy_over(path):
    shutil.copyfile(samples.lookup(LARGE_TABLE + 1).save(path.with_name("other.rush")), path)


def copy_over_keeping_the_time(path):
    before = path.stat()
    copy_over(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = [
    copy_over,
    copy_over_keeping_the_time,
    lambda path: path.write_bytes(samples.counter().to_bytes()),
    lambda path: path.write_bytes(bytes(path.stat().st_size)),
    lambda path: os.truncate(path, 0),
    lambda path: os.truncate(path, 20_000),
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("verify", [None, False, True])
@pytest.mark.parametrize("calls_before", [0, 2])
def test_a_mapped_file_that_is_changed_in_place_is_an_error(tmp_path, change, verify, calls_before):
    path = samples.lookup(LARGE_TABLE).save(tmp_path / "model.rush")
    model = rushlight.load(path, verify=verify)
    for _ in range(calls_before):
        assert answer(model) == 6
        time.sleep(0.03)  # a file that is older than a tick of its clock is no longer suspected
    change(path)
    for use in (lambda: answer(model), lambda: answer(model.clone()), model.describe):
        with pytest.raises(FormatError, match="was changed in place"):
            use()
    assert "forward(" in repr(model)


@pytest.mark.parametrize("change", CHANGES)
def test_a_small_file_may_be_changed_freely(tmp_path, change):
    path = samples.lookup().save(tmp_path / "model.rush")
    model = rushlight.load(path)
    change(path)
    assert answer(model) == 6


def test_separate_weights_that_are_changed_in_place_are_an_error(tmp_path):
    path = samples.lookup(LARGE_TABLE).save(tmp_path / "model.rush", tmp_path / "w.ptd")
    model = rushlight.load(path)
    assert answer(model) == 6
    os.truncate(tmp_path / "w.ptd", 100)
    with pytest.raises(FormatError, match=r"w\.ptd was changed in place"):
        answer(model)


def test_what_leaves_the_content_alone_is_no_change(tmp_path):
    path = samples.lookup(LARGE_TABLE).save(tmp_path / "model.rush")
    model, data = rushlight.load(path), path.read_bytes()
    for harmless in (path.touch, lambda: path.chmod(0o600), lambda: path.write_bytes(data)):
        harmless()
        assert answer(model) == 6
    path.unlink()
    assert answer(model) == 6


@pytest.mark.parametrize("table", [TABLE, LARGE_TABLE], ids=["read", "mapped"])
def test_a_pickle_knows_which_content_it_meant(tmp_path, table):
    path = samples.lookup(table).save(tmp_path / "model.rush")
    model = rushlight.load(path)
    early = pickle.dumps(model)
    samples.lookup(table + 1).save(path)
    for pickled in (early, pickle.dumps(model), pickle.dumps(model.methods["forward"])):
        with pytest.raises(FormatError, match=r"model\.rush, where another model has since"):
            pickle.loads(pickled)
    samples.lookup(table).save(path)
    assert answer(pickle.loads(early)) == 6


def test_a_pickle_knows_which_weights_it_meant(tmp_path):
    program, tuned = samples.lookup(), tmp_path / "tuned.ptd"
    bundle.write_weights(tuned, program.executable(), [TABLE * 2])
    pickled = pickle.dumps(program.load(weights_file=tuned))
    assert answer(pickle.loads(pickled)) == 12
    bundle.write_weights(tuned, program.executable(), [TABLE * 3])
    with pytest.raises(FormatError, match=r"tuned\.ptd, where another model"):
        pickle.loads(pickled)
