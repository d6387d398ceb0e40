"""An object that lives in a process of its own, which runs only while it is being asked.

Idle thread pools spin, and would take cores from the engine being timed. So between requests the
whole process is stopped with SIGSTOP.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self

from benchmarks.artefacts import CACHE, EngineError, summary

LOG = CACHE / "workers.log"  # Engines print a great deal, which would bury the report.

_PR_SET_PDEATHSIG = 1


class Worker:
    """Holds `factory(*args)` in a fresh process, and calls its methods by name."""

    def __init__(self, factory: Callable[..., object], *args: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, factory, args))
        self._process.start()
        theirs.close()
        try:
            self._receive()
        except BaseException:
            self.close()
            raise

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def ask(self, method: str, *args: object, patience: float | None = None) -> Any:
        """After `patience` seconds with no answer, it ends the process and raises TimeoutError."""
        if not self.alive:
            raise self._ended()
        self._signal(signal.SIGCONT)
        self._connection.send((method, args))
        if not self._connection.poll(patience):
            self._process.kill()
            raise TimeoutError(method)
        return self._receive()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _receive(self) -> Any:
        try:
            failure, result = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._ended() from None
        self._signal(signal.SIGSTOP)
        if failure:
            raise EngineError(failure)
        return result

    def _signal(self, number: int) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)

    def _ended(self) -> EngineError:
        self._process.join()
        return EngineError(f"its process ended with status {self._process.exitcode}; see {LOG}")


def _serve(
    connection: Connection, factory: Callable[..., object], args: tuple[object, ...]
) -> None:
    if sys.platform == "linux":  # A stopped process cannot notice that its parent has gone.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    LOG.parent.mkdir(parents=True, exist_ok=True)
    with LOG.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    try:
        target = factory(*args)
    except Exception as error:
        traceback.print_exc()
        connection.send((summary(error), None))
        connection.poll(None)  # Until the parent, which has the reason now, ends this process.
        return
    connection.send((None, None))
    while True:
        method, args = connection.recv()
        try:
            connection.send((None, getattr(target, method)(*args)))
        except Exception as error:
            traceback.print_exc()
            connection.send((summary(error), None))
