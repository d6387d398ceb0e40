"""Builds kernels on all cores.

Lowering holds Python's lock and llvmlite has one of its own, so the other cores get processes. Each
is a new interpreter that runs this module: it imports neither PyTorch nor the caller's `__main__`.
The caller's thread builds too, and builds whatever a worker fails to, so workers only save time.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from rushlight.compiler.codegen.objects import Built, build_kernel, decode_built, encode_built
from rushlight.compiler.codegen.targets import Target, parse_target
from rushlight.compiler.graph.encoding import Decoder, Encoder
from rushlight.compiler.kernels.kernel import Kernel, KernelNode
from rushlight.compiler.version import SOURCE_DIGEST
from rushlight.runtime import _native

Job: TypeAlias = tuple[Kernel, Target]

# A worker takes about as long to start as a few kernels take to build.
JOBS_PER_WORKER = 8
_GREETING = SOURCE_DIGEST.hex().encode() + b"\n"


def worker_count(jobs: int) -> int:
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    if not is_python or getattr(sys, "frozen", False):
        return 0
    return min(_native.usable_cpus() - 1, jobs // JOBS_PER_WORKER)


def build_all(jobs: Sequence[Job]) -> Iterator[tuple[Job, Built]]:
    """Each job with its result, in the order in which they are done."""
    waiting = deque(jobs)
    returned: queue.SimpleQueue[tuple[Job, Built | None]] = queue.SimpleQueue()
    with contextlib.ExitStack() as stack:
        for _ in range(worker_count(len(jobs))):
            with contextlib.suppress(OSError, RuntimeError):  # no more processes or threads
                stack.enter_context(_worker(waiting, returned))
        for _ in jobs:
            job, built = (_take(waiting) if returned.empty() else None), None
            if job is None:
                job, built = returned.get()
            yield job, built or build_kernel(*job)


def _take(waiting: deque[Job]) -> Job | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@contextlib.contextmanager
def _worker(
    waiting: deque[Job], returned: queue.SimpleQueue[tuple[Job, Built | None]]
) -> Iterator[None]:
    """A process, and a thread that feeds it. A job that it fails comes back without a result."""
    path = os.pathsep.join(entry or os.getcwd() for entry in sys.path if isinstance(entry, str))
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
    )

    def feed() -> None:
        assert process.stdin and process.stdout
        with contextlib.suppress(Exception), process.stdin, process.stdout:
            # The source may have been edited since this process imported it.
            is_alike = process.stdout.readline() == _GREETING
            while is_alike and (job := _take(waiting)):
                built = None
                try:
                    process.stdin.write(_encode_job(*job) + b"\n")
                    process.stdin.flush()
                    built = decode_built(process.stdout.readline())
                finally:
                    returned.put((job, built))

    try:
        threading.Thread(target=feed, daemon=True).start()
        yield
    finally:
        process.kill()
        process.wait()


def _encode_job(kernel: Kernel, target: Target) -> bytes:
    if parse_target(target.name) != target:
        raise ValueError("a worker knows a target only by its name")
    encode = Encoder()
    nodes = [[*encode.operator(op), operands, encode(type)] for op, operands, type in kernel.nodes]
    parts = [nodes, encode(kernel.sizes), kernel.digest.hex(), target.name, encode.sizes]
    return json.dumps(parts).encode()


def _decode_job(line: bytes) -> Job:
    nodes, sizes, digest, target, table = json.loads(line)
    decode = Decoder(table)
    decoded = tuple(
        KernelNode(decode.operator(name, attributes), tuple(operands), decode(type))
        for name, attributes, operands, type in nodes
    )
    return Kernel(decoded, decode(sizes), bytes.fromhex(digest)), parse_target(target)


def _serve() -> None:
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    replies.write(_GREETING)
    replies.flush()
    for line in sys.stdin.buffer:
        replies.write(encode_built(build_kernel(*_decode_job(line))) + b"\n")
        replies.flush()


if __name__ == "__main__":
    _serve()
