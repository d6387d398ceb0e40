"""Times the stages of a compile, and tells whoever watches how far it has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

# Takes a stage's name, the parts of it that are done, and their total, which is 0 until known.
Watcher: TypeAlias = Callable[[str, int, int], None]


class Progress:
    def __init__(self, watcher: Watcher | None = None) -> None:
        self._seconds: dict[str, float] = {}
        self.report: dict[str, Any] = {"seconds": self._seconds}  # becomes `Program.report`
        self._watcher = watcher or (lambda stage, done, total: None)

    @contextmanager
    def stage(self, name: str) -> Iterator[Callable[[int, int], None]]:
        """Gives a function that takes the parts done and their total."""
        self._watcher(name, 0, 0)
        start = time.perf_counter()
        yield lambda done, total: self._watcher(name, done, total)
        self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - start
