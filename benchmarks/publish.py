"""Turn the JSON of a benchmark run into a Markdown table, and optionally an SVG chart."""

import argparse
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.results import Results
from benchmarks.table import report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("json", type=Path, help="written by `python -m benchmarks --json`")
    parser.add_argument("--svg", type=Path, help="where to write the chart")
    options = parser.parse_args()
    results = Results.load(options.json)
    print(report(results))
    if options.svg:
        options.svg.write_text(chart(results), "utf-8")


if __name__ == "__main__":
    main()
