"""Checks the engines against eager PyTorch, then times them in alternating rounds."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.artefacts import EngineError
from benchmarks.cases import Case
from benchmarks.reference import reference, relative_error
from benchmarks.results import Row
from benchmarks.session import Session, Startup, Turn
from benchmarks.worker import Worker

# Float32 rounding stays under this in every case, and half-precision arithmetic does not.
TOLERANCE = 1e-4

T = TypeVar("T")


def turns(contenders: Sequence[T], rounds: int) -> Iterator[T]:
    """Every contender once a round, with a different one going first each time."""
    for first in range(rounds):
        for offset in range(len(contenders)):
            yield contenders[(first + offset) % len(contenders)]


def checked_error(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    error = max(map(relative_error, outputs, expected))
    if error > TOLERANCE:
        raise EngineError(f"differs from eager by {error:.1e} of the largest output")
    return error


@contextlib.contextmanager
def _dropping_on_failure(engine: str, *rows: Row) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        for row in rows:
            row.failures[engine] = str(error)
            row.samples.pop(engine, None)


class Comparison:
    """Keeps a worker for each engine from case to case, as some take seconds to import."""

    def __init__(self, threads: int, rounds: int, round_seconds: float) -> None:
        self._threads = threads
        self._rounds = rounds
        self._round_seconds = round_seconds
        self._workers: dict[str, Worker] = {}
        self._loaded: dict[str, Path] = {}

    def measure(self, case: Case, folders: dict[str, Path]) -> list[Row]:
        """The rows of `case`, for the engines whose artefacts are in `folders`."""
        return self._startup(case, folders) if case.startup else [self._calls(case, folders)]

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _worker(self, engine: str, folder: Path) -> Worker:
        if engine not in self._workers or not self._workers[engine].alive:
            self._loaded.pop(engine, None)
            self._workers[engine] = Worker(Session, engine, self._threads)
        if self._loaded.pop(engine, None) != folder:
            self._workers[engine].ask("load", folder)
        self._loaded[engine] = folder
        return self._workers[engine]

    def _calls(self, case: Case, folders: dict[str, Path]) -> Row:
        expected = reference(case)
        row = Row(case.name, case.title, "seconds", case.in_mean, expected.flops)
        for engine, folder in folders.items():
            with _dropping_on_failure(engine, row):
                outputs = self._worker(engine, folder).ask("run", expected.inputs)
                row.errors[engine] = checked_error(outputs, expected.outputs)
                row.samples[engine] = []
        for engine in turns(list(row.samples), self._rounds):
            if engine in row.samples:
                with _dropping_on_failure(engine, row):
                    turn: Turn = self._workers[engine].ask("time", self._round_seconds)
                    row.samples[engine].append(turn.call_seconds)
                    row.interference.append(turn.interference)
        return row

    def _startup(self, case: Case, folders: dict[str, Path]) -> list[Row]:
        expected = reference(case)
        rows = [
            Row("load", f"{case.title}: load", "seconds"),
            Row("first-call", f"{case.title}: load and first call", "seconds"),
            Row("memory", f"{case.title}: private memory", "bytes"),
        ]
        # Eager PyTorch has no file to deploy: what it loads is a pickle of Python objects.
        engines = [engine for engine in folders if engine != "eager"]
        warmed: set[str] = set()
        for engine in turns(engines, 1 + self._rounds):
            if engine in rows[0].failures:
                continue
            with _dropping_on_failure(engine, *rows):
                with Worker(Session, engine, self._threads) as worker:
                    start: Startup = worker.ask("start", folders[engine], expected.inputs[0])
                error = checked_error([start.output], expected.outputs)
                if engine not in warmed:  # This round filled the page cache and the engine's own.
                    warmed.add(engine)
                    continue
                ready = start.load_seconds + start.first_call_seconds
                values = (start.load_seconds, ready, start.private_bytes)
                for row, value in zip(rows, values, strict=True):
                    row.errors[engine] = error
                    row.samples.setdefault(engine, []).append(value)
        return rows
