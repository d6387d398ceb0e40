"""Runs a task on each of many items, in child processes that are replaced if an item kills one."""

import faulthandler
import gc
import logging
import multiprocessing
import resource
import signal
import sys
import warnings
from multiprocessing.connection import wait

import torch

MEMORY_BYTES = 8 << 30
# The limit is on processor time, so that a busy machine fails nothing. A process that waits for
# ever uses none, so the clock has a limit too, this many times as long.
PATIENCE = 30


def _work(task, seconds, pipe):
    faulthandler.enable(sys.__stderr__)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    for timeout in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(timeout, signal.SIG_DFL)
    while True:
        item = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, PATIENCE * seconds)
        result = task(item)
        signal.setitimer(signal.ITIMER_REAL, 0)
        pipe.send(result)


def _start(task, seconds):
    # Forking spares each new worker the imports.
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_work, args=(task, seconds, theirs), daemon=True)
    process.start()
    theirs.close()
    return ours, process


def _stop(pipe, process):
    process.kill()
    process.join()
    pipe.close()


def _cause_of_death(process, seconds):
    process.join()
    if -process.exitcode in (signal.SIGPROF, signal.SIGALRM):
        return f"it ran past the limit of {seconds:g} s"
    return f"the process ended with status {process.exitcode}"


def results(task, items, *, died, seconds, jobs=1):
    """Yields each item with `task(item)` as it ends, or with `died(cause)` if it killed its worker.

    An item is taken only when a worker is free, so `items` may depend on the results so far.
    """
    gc.freeze()  # Collections would otherwise keep walking PyTorch's tables.
    items, idle, busy = iter(items), [], {}
    try:
        while True:
            while len(busy) < jobs and (item := next(items, None)) is not None:
                pipe, process = idle.pop() if idle else _start(task, seconds)
                busy[pipe] = process, item
                pipe.send(item)
            if not busy:
                return
            for pipe in wait(list(busy)):
                process, item = busy[pipe]
                try:
                    result = pipe.recv()
                    idle.append((pipe, process))
                except (EOFError, ConnectionError):
                    result = died(_cause_of_death(process, seconds))
                    pipe.close()
                del busy[pipe]
                yield item, result
    finally:
        for pipe, process in [*idle, *((pipe, process) for pipe, (process, _) in busy.items())]:
            _stop(pipe, process)
