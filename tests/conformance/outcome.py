"""How an entry ended, and the file that keeps the outcomes between runs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "conformance"


class Status(StrEnum):
    """From worst to best."""

    WRONG = "wrong"
    CRASHED = "crashed"
    REFUSED = "refused"
    NOT_EXPORTABLE = "not exportable"
    RIGHT = "right"


FAILURES = (Status.WRONG, Status.CRASHED)


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str = ""
    samples: int = 0
    exported: int = 0
    right: int = 0
    right_at_other_sizes: int = 0

    @staticmethod
    def merged(parts: Sequence[Outcome]) -> Outcome:
        """Right means that at least half of the samples export, and all of those are right."""
        if not parts:
            return Outcome(Status.NOT_EXPORTABLE, "it has no samples")
        counts = ("samples", "exported", "right", "right_at_other_sizes")
        totals = {name: sum(getattr(part, name) for part in parts) for name in counts}
        if 2 * totals["exported"] >= totals["samples"]:
            parts = [part for part in parts if part.status is not Status.NOT_EXPORTABLE]
        worst = min(parts, key=lambda part: list(Status).index(part.status))
        return Outcome(worst.status, worst.reason, **totals)


def load(path: Path) -> dict[str, Outcome]:
    kept = json.loads(path.read_text()) if path.exists() else {}
    return {key: Outcome(**x | {"status": Status(x["status"])}) for key, x in kept.items()}


def save(path: Path, outcomes: dict[str, Outcome]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({key: asdict(x) for key, x in outcomes.items()}))
    partial.replace(path)
