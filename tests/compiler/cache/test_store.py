import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rushlight import InputError
from rushlight.compiler.cache import store as store_module
from rushlight.compiler.cache.store import Level, Store, open_store

KEYS = [bytes([n]) * 16 for n in range(40)]


def test_the_argument_and_the_environment_choose_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / "named"))
    assert open_store(True).folder == tmp_path / "named"
    assert open_store(str(tmp_path)).folder == tmp_path
    assert open_store(False) is None
    with pytest.raises(InputError, match="cache is 3"):
        open_store(3)


def test_every_damaged_cut_or_misplaced_entry_is_a_miss(tmp_path):
    store = Store(tmp_path)
    store.put(Level.KERNELS, KEYS[0], b"content")
    assert store.get(Level.KERNELS, KEYS[0]) == b"content"
    (path,) = (tmp_path / "kernels").iterdir()
    data = path.read_bytes()
    path.with_name(KEYS[1].hex()).write_bytes(data)
    assert store.get(Level.KERNELS, KEYS[1]) is None
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            path.write_bytes(damaged)
            assert store.get(Level.KERNELS, KEYS[0]) is None


def test_past_the_cap_the_entries_unused_for_longest_go(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "CAPACITY", 10 * 4096)
    store = Store(tmp_path)
    for age, key in enumerate(KEYS[:10]):
        store.put(Level.KERNELS, key, bytes(4000))
        os.utime(tmp_path / "kernels" / key.hex(), (age, age))
    assert store.get(Level.KERNELS, KEYS[0])
    store.put(Level.PROGRAMS, KEYS[10], bytes(4000))
    assert [n for n in range(10) if store.get(Level.KERNELS, KEYS[n])] == [0, 4, 5, 6, 7, 8, 9]
    for key in KEYS:
        Store(tmp_path).put(Level.PROGRAMS, key, bytes(4000))
        assert sum(entry.bytes for entry in store.entries()) <= 10 * 4096


def test_readers_see_whole_entries_while_others_write_trim_and_clear(
    tmp_path, monkeypatch, recwarn
):
    monkeypatch.setattr(store_module, "CAPACITY", 1 << 20)

    def work(number):
        store = Store(tmp_path)
        for turn, key in enumerate(KEYS * 3):
            store.put(Level.KERNELS, key, key * 4000)
            assert store.get(Level.KERNELS, key) in (None, key * 4000)
            if number == 0 and turn % 10 == 0:
                store.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert not recwarn.list


def test_a_full_disk_warns_once_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def fill(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = Store(tmp_path)
    store.put(Level.KERNELS, KEYS[0], b"earlier")
    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.warns(RuntimeWarning, match="No space left") as warnings:
        for key in KEYS[1:]:
            store.put(Level.KERNELS, key, b"later")
    assert len(warnings) == len(list(store.entries())) == 1
    assert store.get(Level.KERNELS, KEYS[0]) == b"earlier"


def test_clearing_spares_files_that_are_not_entries(tmp_path):
    store = Store(tmp_path)
    store.put(Level.KERNELS, KEYS[0], b"content")
    (tmp_path / "kernels" / "mine.py").touch()
    assert len(store.clear()) == 1
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["mine.py"]
