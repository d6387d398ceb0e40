"""Judges entries in a child process, which is replaced if one kills it."""

import logging
import multiprocessing
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection

import torch

from tests.conformance.outcome import Outcome, Status
from tests.conformance.samples import Entry

# Processor time, so that a busy machine fails nothing.
_SECONDS_PER_ENTRY = 300


def _work(judge: Callable[[Entry], Outcome], entries: Sequence[Entry], pipe: Connection) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    for entry in entries:
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_PER_ENTRY)
        pipe.send(judge(entry))


def outcomes(
    judge: Callable[[Entry], Outcome], entries: Sequence[Entry]
) -> Iterator[tuple[Entry, Outcome]]:
    # Forking spares each new worker the import of PyTorch's test suite.
    context = multiprocessing.get_context("fork")
    pending = list(entries)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(judge, pending, sender), daemon=True)
        worker.start()
        sender.close()
        with receiver:
            while pending:
                entry = pending.pop(0)
                try:
                    yield entry, receiver.recv()
                except EOFError:
                    worker.join()
                    reason = f"the process ended with status {worker.exitcode}"
                    yield entry, Outcome(Status.CRASHED, reason)
                    break
        worker.join()
