"""`rushlight bench`."""

import statistics
from time import perf_counter
from typing import TYPE_CHECKING

from rushlight.cli.options import (
    AsJson,
    Dimensions,
    Inputs,
    MethodName,
    ProgramPath,
    Seconds,
    Threads,
    WeightsFile,
)
from rushlight.cli.terminal import print_json, print_table, print_text
from rushlight.report.wording import format_count, format_seconds, format_type

if TYPE_CHECKING:
    from rushlight.cli.made_inputs import Call

_FEWEST_CALLS = 5


def command(
    model: ProgramPath,
    dims: Dimensions = None,
    inputs: Inputs = None,
    method_name: MethodName = "forward",
    threads: Threads = None,
    seconds: Seconds = 2.0,
    weights_file: WeightsFile = None,
    as_json: AsJson = False,
) -> None:
    """Time the load and the calls of a model.

    Inputs that --input does not give are made up, at the sizes of --dims.

    \b
    Example:
      rushlight bench model.rush --dims batch=1,seq=128
    """
    from rushlight.cli.calls import find_method
    from rushlight.cli.made_inputs import InputMaker
    from rushlight.format import bundle
    from rushlight.runtime import load

    method = find_method(bundle.read(model).executable, method_name, model)
    maker = InputMaker(method, dims or [], inputs or [])
    began = perf_counter()
    with load(model, weights_file=weights_file, threads=threads) as loaded:
        loading = perf_counter() - began
        bound, times = loaded.methods[method_name], []

        def timed(call: "Call") -> None:
            loaded.reset()
            start = perf_counter()
            bound(*call.args, **call.kwargs)
            times.append(perf_counter() - start)

        call = maker.first_valid(loaded, timed)
        first, end = times.pop(), perf_counter() + seconds
        while len(times) < _FEWEST_CALLS or perf_counter() < end:
            timed(call)
        target, used = loaded._target, loaded._threads

    figures = {
        "load": loading,
        "first_call": first,
        "fastest": min(times),
        "median": statistics.median(times),
        "90th_percentile": statistics.quantiles(times, n=10, method="inclusive")[-1],
    }
    if as_json:
        setting = {"method": method_name, "target": target, "threads": used, "inputs": call.inputs}
        print_json(setting | {"calls": len(times), "seconds": figures})
        return
    given = ", ".join(f"{each['name']}: {format_type(each)}" for each in call.inputs)
    print_text(f"{method_name}({given})")
    print_text(f"{format_count(len(times), 'call')} on {format_count(used, 'thread')}, {target}")
    print_table([(k.replace("_", " "), format_seconds(v)) for k, v in figures.items()], indent="  ")
