"""Runs PyTorch's OpInfo samples through Rushlight, and writes docs/operators.md."""

import argparse
import fnmatch
import gc
import sys
from functools import partial
from pathlib import Path

from tests.conformance import outcome, report, workers
from tests.conformance.engines import ENGINES
from tests.conformance.judge import judge
from tests.conformance.outcome import FAILURES, FOLDER, Status
from tests.conformance.samples import ENTRIES

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="entries to run, such as 'topk-*' or '*-bool'")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*Status, "new"],
        metavar="STATUS",
        help="run the entries that last ended so, or are 'new'",
    )
    parser.add_argument("--engine", choices=ENGINES, default="runtime")
    options = parser.parse_args()

    kept = FOLDER / f"{options.engine}.json"
    results = outcome.load(kept) if options.patterns or options.only else {}
    chosen = [
        entry
        for entry in ENTRIES
        if any(fnmatch.fnmatch(str(entry), pattern) for pattern in options.patterns or ["*"])
        and (not options.only or getattr(results.get(str(entry)), "status", "new") in options.only)
    ]
    gc.freeze()  # Collections would otherwise keep walking PyTorch's tables.
    for entry, result in workers.outcomes(partial(judge, engine=options.engine), chosen):
        results[str(entry)] = result
        outcome.save(kept, results)
        print(f"{entry}: {result.status}  {result.reason}".rstrip(), flush=True)
    print(report.summary(results))
    if options.engine == "runtime" and all(str(entry) in results for entry in ENTRIES):
        PAGE.write_text(report.page(results))
    return any(results[str(entry)].status in FAILURES for entry in chosen)


if __name__ == "__main__":
    sys.exit(main())
