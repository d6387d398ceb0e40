import stat
import struct

import numpy as np
import pytest

from rushlight import ptd
from rushlight.errors import InputError


def offset_of(file, key, data):
    address = np.frombuffer(file.raw(key), np.uint8).ctypes.data
    return address - np.frombuffer(data, np.uint8).ctypes.data


def test_a_shared_segment_meets_the_alignment_of_each_of_its_keys(tmp_path):
    store = ptd.Store()
    store.add("first", b"x")
    store.add("a", b"shared", alignment=3)
    store.add("b", b"shared")
    store.add("b", b"shared", alignment=4096)
    store.save(tmp_path / "w.ptd")
    data = (tmp_path / "w.ptd").read_bytes()
    file = ptd.open(data)
    assert [offset_of(file, key, data) for key in file] == [3 * 4096, 6 * 4096, 6 * 4096]


def test_only_wholly_equal_bytes_are_shared(tmp_path):
    values = np.zeros(4096, np.int32)
    last_differs = np.append(values[1:], np.int32(1))
    ptd.save(tmp_path / "w.ptd", {"a": values, "b": last_differs, "c": values.tobytes()})
    file = ptd.open(tmp_path / "w.ptd")
    assert np.shares_memory(file["a"], file["c"])
    assert (file["a"].sum(), file["b"].sum()) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": b"abce"}, "other bytes"),
        ({"data": b"abcd", "layout": ptd.Layout("int32", [])}, "layout"),
        ({"data": b"abcd", "tag": "other"}, "tag None, not 'other'"),
    ],
)
def test_a_key_cannot_be_added_again_differently(arguments, message):
    store = ptd.Store()
    store.add("a", b"abcd")
    with pytest.raises(InputError, match=message):
        store.add("a", **arguments)


def test_tags_choose_the_file(tmp_path):
    store = ptd.Store()
    store.add("own", b"1")
    store.add("far", b"2", tag="extra")
    store.save(tmp_path / "own.ptd")
    store.save(tmp_path / "extra.ptd", tag="extra")
    assert dict(ptd.open(tmp_path / "own.ptd")) == {"own": b"1"}
    assert dict(ptd.open(tmp_path / "extra.ptd")) == {"far": b"2"}
    with pytest.raises(InputError, match="No entry has the tag 'extar'"):
        store.save(tmp_path / "typo.ptd", tag="extar")


def test_a_merge_is_whole_or_nothing(tmp_path):
    ptd.save(tmp_path / "good.ptd", {"a": b"1", "b": b"2"})
    ptd.save(tmp_path / "bad.ptd", {"c": b"3", "a": b"9"})
    store = ptd.Store()
    store.add("a", b"1", tag="t")
    store.merge(ptd.Store.from_file(tmp_path / "good.ptd", tag="t"))
    with pytest.raises(InputError, match="'a' is already"):
        store.merge(ptd.Store.from_file(tmp_path / "bad.ptd", tag="t"))
    store.save(tmp_path / "good.ptd", tag="t")
    assert dict(ptd.open(tmp_path / "good.ptd")) == {"a": b"1", "b": b"2"}


def test_an_array_is_stored_in_the_order_of_a_given_layout(tmp_path):
    array = np.arange(6, dtype=np.uint8).reshape(2, 3)
    store = ptd.Store()
    store.add("a", array, layout=ptd.Layout("uint8", [2, 3], [1, 0]))
    store.save(tmp_path / "w.ptd")
    file = ptd.open(tmp_path / "w.ptd")
    assert (file["a"].tolist(), list(file.raw("a"))) == (array.tolist(), [0, 3, 1, 4, 2, 5])


@pytest.mark.parametrize("alignment", [-1, 1.5, "8", 2**40])
def test_a_bad_alignment_is_refused(tmp_path, alignment):
    with pytest.raises(InputError, match="alignment is"):
        ptd.save(tmp_path / "w.ptd", {}, alignment=alignment)


def test_a_file_ends_with_its_last_segment(tmp_path):
    for tensors in ({}, {"a": b"abc"}, {"a": b"abc", "empty": b""}):
        ptd.save(tmp_path / "w.ptd", tensors)
        data = (tmp_path / "w.ptd").read_bytes()
        assert len(data) == sum(struct.unpack_from("<2Q", data, 32))
        assert dict(ptd.open(data)) == tensors


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    ptd.save(tmp_path / "w.ptd", {"old": b"1"})
    store = ptd.Store()
    store.add("new", b"2")
    with pytest.raises(KeyboardInterrupt):
        store._write(tmp_path / "w.ptd", None, 128, interrupt)
    assert [list(ptd.open(path)) for path in tmp_path.iterdir()] == [["old"]]


def test_saving_again_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.ptd", tmp_path / "link.ptd"
    ptd.save(real, {"old": b"1"})
    real.chmod(0o600)
    link.symlink_to(real)
    ptd.save(link, {"new": b"2"})
    assert link.is_symlink() and list(ptd.open(real)) == ["new"]
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_missing_folder_is_reported_by_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/w\.ptd"):
        ptd.save(tmp_path / "absent/w.ptd", {})
