"""Time writing a weight file, and opening it to read one tensor, beside ExecuTorch and safetensors.

Each library has a process of its own, starts from the same NumPy arrays, and reads from the page
cache. No write waits for the disk. Extra memory is the peak resident size over that of the arrays.
"""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.compare import turns
from benchmarks.machine import describe_machine, resident_bytes
from benchmarks.table import markdown, quantity
from benchmarks.worker import Worker

READS_A_ROUND = 5
KEY_COUNTS = (1_000, 10_000, 100_000)


class Rushlight:
    def __init__(self) -> None:
        from rushlight import ptd

        self._ptd = ptd

    def write(self, path: Path, arrays: dict[str, np.ndarray]) -> None:
        self._ptd.save(path, arrays)

    def read(self, path: Path, key: str) -> np.ndarray:
        with self._ptd.open(path) as file:
            return np.array(file[key])  # a copy, so that every byte is read, as the peers do


class ExecuTorch:
    def __init__(self) -> None:
        from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

        self._serializer = FlatTensorSerializer()

    def write(self, path: Path, arrays: dict[str, np.ndarray]) -> None:
        from executorch.exir._serialize.data_serializer import DataEntry, DataPayload
        from executorch.exir.scalar_type import ScalarType
        from executorch.exir.tensor_layout import TensorLayout

        entries = {
            key: DataEntry(index, 1, TensorLayout(ScalarType.FLOAT, [array.size], [0]))
            for index, (key, array) in enumerate(arrays.items())
        }
        payload = DataPayload([array.tobytes() for array in arrays.values()], entries)
        with path.open("wb") as file:
            self._serializer.serialize(payload).write_to_file(file)

    def read(self, path: Path, key: str) -> np.ndarray:
        from executorch.exir._serialize._cord import Cord

        payload = self._serializer.deserialize(Cord(path.read_bytes()))
        return np.frombuffer(payload.buffers[payload.named_data[key].buffer_index], np.float32)


class Safetensors:
    def __init__(self) -> None:
        import safetensors.numpy

        self._library = safetensors

    def write(self, path: Path, arrays: dict[str, np.ndarray]) -> None:
        self._library.numpy.save_file(arrays, path)

    def read(self, path: Path, key: str) -> np.ndarray:
        with self._library.safe_open(path, "np") as file:
            return file.get_tensor(key)


LIBRARIES = {"Rushlight": Rushlight, "ExecuTorch": ExecuTorch, "safetensors": Safetensors}


class Trial:
    """One library, and the arrays that it writes to `path` and reads back."""

    def __init__(self, library: str, path: Path, tensors: int, elements: int) -> None:
        self._library, self._path = LIBRARIES[library](), path
        random = np.random.default_rng(0)
        self._arrays = {
            f"layers.{index}.weight": random.random(elements, np.float32)
            for index in range(tensors)
        }
        self._key = f"layers.{tensors // 2}.weight"

    def write(self) -> tuple[float, int]:
        """The seconds, and the extra bytes. Only a process's first write can tell the second."""
        self._path.unlink(missing_ok=True)
        before, began = resident_bytes("VmRSS"), perf_counter()
        self._library.write(self._path, self._arrays)
        return perf_counter() - began, max(resident_bytes("VmHWM") - before, 0)

    def read(self) -> float:
        times = []
        for _ in range(READS_A_ROUND):
            began = perf_counter()
            array = self._library.read(self._path, self._key)
            times.append(perf_counter() - began)
            np.testing.assert_array_equal(array, self._arrays[self._key])
        return statistics.median(times)


def compare(folder: Path, tensors: int, elements: int, rounds: int) -> str:
    writes: dict[str, list[tuple[float, int]]] = {name: [] for name in LIBRARIES}
    reads: dict[str, list[float]] = {name: [] for name in LIBRARIES}
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker(Trial, name, folder / name, tensors, elements))
            for name in LIBRARIES
        }
        for name in turns(list(LIBRARIES), rounds):
            writes[name].append(workers[name].ask("write"))
        for name in turns(list(LIBRARIES), rounds):
            reads[name].append(workers[name].ask("read"))
    rows = [
        [
            name,
            quantity(statistics.median(reads[name])),
            quantity(statistics.median(seconds for seconds, _ in writes[name])),
            quantity(writes[name][0][1], "bytes"),
        ]
        for name in LIBRARIES
    ]
    return markdown(["Library", "Open and read one", "Write", "Extra memory to write"], rows)


def many_keys(folder: Path) -> str:
    rows = []
    for count in KEY_COUNTS:
        with Worker(Trial, "Rushlight", folder / "keys", count, 4) as worker:
            worker.ask("write")
            seconds = worker.ask("read")
        rows.append([f"{count:,}", quantity(seconds), quantity(seconds / count)])
    return markdown(["Keys", "Open and read one", "For each key"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.weight_files", description=__doc__)
    add = parser.add_argument
    add("--megabytes", type=int, default=1000, help="the run takes about 9 times this in memory")
    add("--tensors", type=int, default=1000)
    add("--rounds", type=int, default=3)
    add("--folder", type=Path, help="where to write; by default the system's temporary folder")
    options = parser.parse_args()

    elements = options.megabytes * 10**6 // (4 * options.tensors)
    print(
        f"{describe_machine()}. {options.megabytes} MB in {options.tensors} tensors. "
        f"Rounds: {options.rounds}.\n"
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        print(compare(Path(folder), options.tensors, elements, options.rounds), end="\n\n")
        print(many_keys(Path(folder)))


if __name__ == "__main__":
    main()
