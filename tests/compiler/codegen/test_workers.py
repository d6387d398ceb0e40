import dataclasses
import os
import sys

import pytest

from rushlight.compiler.bytecode.execution_plan import ExecutionPlan
from rushlight.compiler.codegen import workers
from rushlight.compiler.codegen.objects import build_kernel, decode_built, encode_built
from rushlight.compiler.codegen.targets import TARGETS
from rushlight.compiler.graph import DType, Graph, TensorType, build
from rushlight.compiler.passes.sequence import optimise
from rushlight.compiler.symbolic import expr


@pytest.fixture(scope="module")
def expected():
    """Jobs with symbolic sizes, a symbolic float and an infinity, and what this process builds."""
    graph, n = Graph(), expr.symbol("n")
    x = graph.add_input(TensorType(DType.FLOAT32, (n, 2 * n + 1)))
    graph.outputs = [
        build.matmul(x, build.transpose(x)) * expr.call("sqrt", n),
        build.reduce("maximum", build.pad(x, [(0, 0), (1, n // 2)], -float("inf")), [1]),
    ]
    launches = ExecutionPlan(optimise(graph)).launches()
    jobs = [(launch.kernel, TARGETS["aarch64"]) for launch in launches]
    return {job: build_kernel(*job) for job in jobs}


@pytest.fixture
def local(monkeypatch):
    """The jobs that this process builds. There is one worker, and it is handed every job first."""
    jobs, take = [], workers._take

    def worker_only(waiting):
        return None if workers.threading.current_thread() is caller else take(waiting)

    caller = workers.threading.current_thread()
    monkeypatch.setattr(workers, "_take", worker_only)
    monkeypatch.setattr(workers, "worker_count", lambda jobs: 1)
    monkeypatch.setattr(
        workers, "build_kernel", lambda *job: jobs.append(job) or build_kernel(*job)
    )
    # If the worker does not start, nobody takes the jobs now, so the wait needs an end.
    get = workers.queue.SimpleQueue.get

    class Impatient(workers.queue.SimpleQueue):
        def get(self):
            return get(self, timeout=120)

    monkeypatch.setattr(workers.queue, "SimpleQueue", Impatient)
    return jobs


def test_a_built_kernel_survives_its_encoding(expected):
    assert [decode_built(encode_built(built)) for built in expected.values()] == [
        *expected.values()
    ]


def test_a_worker_builds_the_same_code_without_pytorch(expected, local, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit(1)")
    monkeypatch.syspath_prepend(tmp_path)
    assert dict(workers.build_all(list(expected))) == expected
    assert not local


def test_a_job_that_a_worker_cannot_take_is_built_here(expected, local):
    (kernel, target), built = next(iter(expected.items()))
    job = kernel, dataclasses.replace(target, name="unlisted")
    assert dict(workers.build_all([job])) == {job: built}
    assert local == [job]


@pytest.mark.parametrize("script", [None, "#!/bin/sh\nexit 1\n", "#!/bin/sh\necho other source\n"])
def test_workers_that_do_not_start_are_done_without(expected, tmp_path, monkeypatch, script):
    if script:
        (tmp_path / "python").write_text(script)
        (tmp_path / "python").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(workers, "worker_count", lambda jobs: 2)
    assert dict(workers.build_all(list(expected))) == expected


def test_small_models_and_embedded_interpreters_start_no_workers(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)  # the quota counts, and not the machine
    monkeypatch.setattr(workers._native, "usable_cpus", lambda: 4)
    assert [workers.worker_count(jobs) for jobs in (3, 1000)] == [0, 3]
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert workers.worker_count(1000) == 0
