"""`rushlight compile --format coreml`."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rushlight
from rushlight.cli.compile_source import resolve
from rushlight.cli.terminal import print_json, print_text
from rushlight.report.wording import format_count, format_size


def export(source: str, output: Path, options: Mapping[str, Any], as_json: bool) -> None:
    export_coreml = rushlight.export_coreml  # a missing extra is found before the model is loaded
    with contextlib.redirect_stdout(sys.stderr):
        model, *example = resolve(source)
        report = export_coreml(model, output, *example, **options)
    size = sum(file.stat().st_size for file in output.rglob("*") if file.is_file())
    if as_json:
        print_json({"files": {str(output): size}, "report": report})
        return
    lines = [
        f"Wrote {output} ({format_size(size)}): "
        f"{format_count(sum(report['operators'].values()), 'operator')} in {report['precision']}, "
        f"for {report['deployment_target']} and later."
    ]
    sections = {
        "The package accepts only:": _conditions(report["narrowed"]),
        "Core ML cannot check these, so the caller must:": _conditions(report["unenforced"]),
        "These depend on a shape at run time:": [x["source"] for x in report["runtime_shapes"]],
        "These are computed in float32:": [x["source"] for x in report["float32"]],
        "These may put equal elements in any order:": report["unstable_sorts"],
    }
    for heading, items in sections.items():
        if items:
            lines += [heading, *(f"  {item}" for item in items)]
    print_text("\n".join(lines))


def _conditions(entries: list[dict[str, str]]) -> list[str]:
    return [f"{entry['condition']} ({entry['reason']})" for entry in entries]
