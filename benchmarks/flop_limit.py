"""The machine's float32 FLOP limit: a loop of independent fused multiply-adds on every thread."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from llvmlite import binding, ir

STEPS = 4_000_000  # About 15 ms.
TRIALS = 30


def _registers() -> tuple[int, int]:
    """Lanes in the host's widest vector, and enough accumulators to hide the FMA latency."""
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return 16, 24
    if features.get("avx"):
        return 8, 12
    return (4, 12) if features.get("sse2") else (4, 24)


def _fma_loop(lanes: int, chains: int) -> ir.Module:
    """`void fma_loop(i64 steps, vector *data)`: chain i takes data[i] = data[i] * x + x."""
    vector, count = ir.VectorType(ir.FloatType(), lanes), ir.IntType(64)
    module = ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    signature = ir.FunctionType(ir.VoidType(), [count, vector.as_pointer()])
    function = ir.Function(module, signature, "fma_loop")
    steps, data = function.args
    entry, body, done = (function.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    slots = [builder.gep(data, [count(index)]) for index in range(chains + 1)]
    *starts, x = (builder.load(slot, align=4) for slot in slots)
    builder.branch(body)

    builder.position_at_end(body)
    carried = [builder.phi(count), *(builder.phi(vector) for _ in starts)]
    step = builder.add(carried[0], count(1))
    sums = [builder.call(fma, [value, x, x]) for value in carried[1:]]
    for phi, first, later in zip(carried, [count(0), *starts], [step, *sums], strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, body)
    builder.cbranch(builder.icmp_signed("<", step, steps), body, done)

    builder.position_at_end(done)
    for value, slot in zip(sums, slots, strict=False):
        builder.store(value, slot, align=4)
    builder.ret_void()
    return module


def _slowest_thread(work: Callable[[], None], threads: int) -> float:
    barrier = threading.Barrier(threads)

    def span(_: int) -> tuple[float, float]:
        barrier.wait()
        began = perf_counter()
        work()
        return began, perf_counter()

    with ThreadPoolExecutor(threads) as pool:
        starts, ends = zip(*pool.map(span, range(threads)), strict=True)
    return max(ends) - min(starts)


def flop_limit(threads: int) -> float:
    """FLOP/s in the best trial, since interference can only lower it."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=3
    )
    lanes, chains = _registers()
    module = binding.parse_assembly(str(_fma_loop(lanes, chains)))
    with binding.create_mcjit_compiler(module, machine) as jit:
        jit.finalize_object()
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)
        loop = prototype(jit.get_function_address("fma_loop"))

        def work() -> None:
            size = lanes * (chains + 1)
            loop(STEPS, (ctypes.c_float * size)(*[0.5] * size))  # Converges to 1: no subnormals.

        seconds = min(_slowest_thread(work, threads) for _ in range(TRIALS))
    return 2 * lanes * chains * STEPS * threads / seconds
