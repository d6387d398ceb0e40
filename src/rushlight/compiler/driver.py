"""Takes a traced model through every later stage: the pipeline, its weights and the check."""

from rushlight.compiler import pipeline
from rushlight.compiler.check.comparison import compare
from rushlight.compiler.program import Program
from rushlight.compiler.progress import Progress
from rushlight.compiler.tracing import Traced
from rushlight.compiler.weights import recipe


def build_program(traced: Traced, options: pipeline.Options, progress: Progress) -> Program:
    module, report = traced.module, progress.report
    executable, debug = pipeline.build(module, options, progress)
    with progress.stage("weights"):
        values = recipe.evaluate(executable.recipe, module.tensors)
        program = Program(executable, debug, values, report, traced.attachments)
    report["check"] = {}
    if options.check:
        with progress.stage("check"):
            report["check"] = compare(
                program, module.functions, traced.oracles, executable.host_operators, options.form
            )
    return program
