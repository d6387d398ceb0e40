"""The thread pool, concurrent callers, forks and signals."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from rushlight import RunError
from rushlight.format.executable.abi import ALIGNMENT
from rushlight.format.executable.opcodes import Opcode
from tests.runtime import samples
from tests.runtime.assembly import Assembler

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def meeting():
    """A call returns only once `count` tiles, of any calls, have been in `arrived` together."""
    program = Assembler()
    code = program.method()
    arrived, _ = code.input("arrived", "int64", mutated=True)
    code.kernel("meet", code.number("tiles"), [arrived], [code.number("count")])
    return program


def run_script(tmp_path, program, script):
    """Run `script` in a new process, in which `path` is the program's file."""
    preamble = "import os, sys, time, numpy as np, rushlight\npath = sys.argv[1]\n"
    command = [sys.executable, "-c", preamble + script, program.save(tmp_path / "model.rush")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_tiles_run_at_the_same_time():
    arrived = np.zeros((), np.int64)
    meeting().load(threads=3)(arrived, 3, 3)
    assert arrived == 3


def test_calls_on_a_stateless_model_overlap_and_release_the_gil():
    model, arrived = meeting().load(threads=1), np.zeros((), np.int64)
    with ThreadPoolExecutor(2) as callers:
        assert list(callers.map(lambda _: model(arrived, 1, 2), range(2))) == [(), ()]


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("tiles", [0, 1, 2, 5, 1001, 2**28 - 1, 2**28, 2**31 + 3])
def test_every_tile_runs_once(threads, tiles):
    program = Assembler()
    code = program.method()
    total, _ = code.input("total", "uint64", mutated=True)
    code.kernel("sum_tiles", code.number("tiles"), [total])
    total = np.zeros((), np.uint64)
    program.load(threads=threads)(total, tiles)
    assert total == tiles * (tiles - 1) // 2


def test_each_thread_has_aligned_scratch_of_its_own():
    program = Assembler()
    code = program.method()
    size, tiles = code.number("size"), code.constant(200)
    code.emit(Opcode.SCRATCH, size)
    code.emit(Opcode.SCRATCH, code.constant(1))
    code.kernel("use_scratch", tiles, [code.output("int64", [tiles])], [size])
    model = program.load(threads=4)
    for size in (100, 50_001):
        addresses = np.unique(model(size))
        assert addresses.all()
        assert not (addresses % ALIGNMENT).any()
        assert (np.diff(addresses) >= size).all()


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_the_first_bad_index_is_reported_whatever_the_threads(threads):
    model = samples.lookup().load(threads=threads)
    ids = np.maximum(np.arange(100_000) - 40_000, 0)
    with pytest.raises(RunError, match="index 50 is"):
        model(ids, np.zeros(len(ids), np.float32))


def test_many_callers_of_mixed_shapes_get_their_own_answers():
    model = samples.lookup().load(threads=2)

    def caller(seed):
        random = np.random.default_rng(seed)
        for length in random.integers(3000, size=200):
            ids, x = random.integers(50, size=length), random.random(length, np.float32)
            assert np.array_equal(model(ids, x), samples.TABLE[ids] + x)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(caller, range(8)))


def test_calls_on_a_model_with_state_take_turns():
    model, one = samples.counter().load(), np.ones(2, np.float32)
    with ThreadPoolExecutor(4) as callers:
        totals = callers.map(lambda _: model(one)[0], range(2000))
    assert sorted(totals) == list(range(11, 2011))


def test_kernels_keep_subnormals_whatever_the_callers_mode():
    tiny = np.full(1000, 1, np.uint32).view(np.float32)
    model = samples.lookup().load(threads=2)
    torch.set_flush_denormal(True)
    try:
        result, flushed = model(np.zeros(1000, np.int64), tiny), tiny + tiny
    finally:
        torch.set_flush_denormal(False)
    assert (result.view(np.uint32) == 1).all()
    assert not flushed.any()


def test_a_signal_handler_ends_an_endless_call():
    def handler(*_):
        raise KeyboardInterrupt

    model = samples.everything().load(operators={"test::scale": print})
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            model.methods["endless"]()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert model.methods["count"]([1, 1]).tolist() == [11, 21]


def dawdling(grain):
    program = Assembler()
    code = program.method()
    done, _ = code.input("done", "int64", mutated=True)
    code.kernel("dawdle", code.number("tiles"), [done], [code.number("turns")], grain)
    return program


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("grain", "turns"), [(1, 100_000), (500, 10)])
def test_ctrl_c_ends_a_call_within_one_kernel(tmp_path, threads, grain, turns):
    script = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
model, done = rushlight.load(path, threads={threads}), np.zeros((), "i8")
def press_ctrl_c():
    while done == 0:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=press_ctrl_c).start()
try:
    model(done, 2**62, {turns})
except KeyboardInterrupt:
    done[...] = 0
    model(done, 1000, 1)
    print(done)
"""
    assert run_script(tmp_path, dawdling(grain), script) == ["1000"]


def test_a_kernel_goes_on_after_a_handler_that_forks_and_calls_the_model(tmp_path):
    script = """
import signal
model, done, children = rushlight.load(path, threads=2), np.zeros((), "i8"), []
def handler(*_):
    if 0 < done < 50_000:
        signal.setitimer(signal.ITIMER_REAL, 0)
        model(np.zeros((), "i8"), 1000, 1)
        children.append(os.fork())
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
turns = 1000
while not children:
    done[...], turns = 0, turns * 2
    model(done, 50_000, turns)
os.write(1, f"{done} ".encode())
if children[0]:
    os.wait()
"""
    assert run_script(tmp_path, dawdling(1), script) == ["50000"] * 2


def test_a_forked_child_gets_a_pool_of_its_own(tmp_path):
    script = """
model = rushlight.load(path, threads=2)
model(np.zeros((), "i8"), 2, 2)
if os.fork() == 0:
    model(np.zeros((), "i8"), 2, 2)
    os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_script(tmp_path, meeting(), script) == ["7"]


@linux_only
def test_all_models_share_one_pool_that_starts_when_needed_and_sleeps_when_idle(tmp_path):
    script = """
def workers():
    return set(os.listdir("/proc/self/task")) - others
def state(thread):
    return open(f"/proc/self/task/{thread}/stat").read().rpartition(")")[2].split()[0]
others = set(os.listdir("/proc/self/task"))
models = [rushlight.load(path, threads=3) for _ in range(10)]
for length in (8, 1000):
    for model in models:
        model([0] * length, [0] * length)
    print(len(workers()))
while any(state(thread) != "S" for thread in workers()):
    time.sleep(0.01)
def switches():
    lines = (line for t in sorted(workers()) for line in open(f"/proc/self/task/{t}/status"))
    return [line for line in lines if "ctxt_switches" in line]
time.sleep(0.05)
asleep = switches()
time.sleep(0.3)
print(len(asleep), switches() == asleep)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(rushlight.load(path)._threads)
"""
    assert run_script(tmp_path, samples.lookup(), script) == ["0", "2", "4", "True", "1"]


def test_python_can_exit_while_daemon_threads_are_calling(tmp_path):
    script = """
import threading
model = rushlight.load(path, operators={"test::scale": lambda x, k: (time.sleep(0), x)[1]})
def call():
    while True:
        model(np.ones(4, "f4"))
for _ in range(4):
    threading.Thread(target=call, daemon=True).start()
time.sleep(0.05)
print("done")
"""
    assert run_script(tmp_path, samples.custom(), script) == ["done"]
