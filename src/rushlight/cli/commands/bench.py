"""`rushlight bench`."""

from functools import partial

from rushlight.cli import options
from rushlight.cli.terminal import print_json, print_table, print_text
from rushlight.report.wording import format_count, format_seconds


def command(
    model: options.ProgramPath,
    dims: options.Dimensions = None,
    inputs: options.Inputs = None,
    method_name: options.MethodName = "forward",
    threads: options.Threads = None,
    seconds: options.Seconds = 2.0,
    weights_file: options.WeightsFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Time the load and the calls of a model.

    Inputs that --input does not give are made up, at the sizes of --dims.

    \b
    Example:
      rushlight bench model.rush --dims batch=1,seq=128
    """
    from rushlight.cli.inputs import input_maker
    from rushlight.format.rush import bundle
    from rushlight.profiling.timings import measure_latency
    from rushlight.runtime.model import load

    method = options.find_method(bundle.read(model).executable, method_name, model)
    maker = input_maker(method, dims or [], inputs or [])
    loader = partial(load, model, weights_file=weights_file, threads=threads)
    target, used, call, calls, figures = measure_latency(loader, method_name, maker, seconds)
    if as_json:
        setting = {"method": method_name, "target": target, "threads": used}
        described = [each.to_json() for each in call.inputs]
        print_json(setting | {"inputs": described, "calls": calls, "seconds": figures})
        return
    print_text(f"{method_name}({', '.join(f'{each.name}: {each}' for each in call.inputs)})")
    print_text(f"{format_count(calls, 'call')} on {format_count(used, 'thread')}, {target}")
    print_table([(k.replace("_", " "), format_seconds(v)) for k, v in figures.items()], indent="  ")
