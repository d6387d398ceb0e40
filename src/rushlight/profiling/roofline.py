"""Measures the most arithmetic that this machine can do, and how fast it reads main memory.

Each figure is that of the best trial, since other work on the machine can only lower it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from rushlight.runtime import _native

_STEPS = 500_000  # 1 or 2 ms, so that some trial goes uninterrupted
_MEMORY_BYTES = 256 << 20  # well above the caches of most processors
# Threads never start quite together. If they overlap this much, each is timed for itself.
_OVERLAP = 0.8


def flop_limit(threads: int, trials: int = 60) -> float:
    """Float32 FLOP/s of independent multiply-adds on the widest vectors."""
    return _best_rate(lambda _: _native.probe_arithmetic(_STEPS), threads, trials)


def memory_limit(threads: int, trials: int = 5) -> float:
    """Bytes a second that the threads read from memory together."""
    # Pages of zeros that were never written would all be one page, which stays in cache.
    blocks = [b"\1" * (_MEMORY_BYTES // threads) for _ in range(threads)]
    return _best_rate(lambda thread: _native.probe_memory(blocks[thread]), threads, trials)


def _best_rate(work: Callable[[int], int], threads: int, trials: int) -> float:
    barrier = threading.Barrier(threads)

    def span(thread: int) -> tuple[float, int, float]:
        barrier.wait()
        return perf_counter(), work(thread), perf_counter()

    with ThreadPoolExecutor(threads) as pool:

        def trial() -> float:
            starts, amounts, ends = zip(*pool.map(span, range(threads)), strict=True)
            whole = max(ends) - min(starts)
            if min(ends) - max(starts) < _OVERLAP * whole:
                return float(sum(amounts) / whole)
            return float(sum(n / (b - a) for a, n, b in zip(starts, amounts, ends, strict=True)))

        return max(trial() for _ in range(trials))
