"""`rushlight cache info` and `rushlight cache clear`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rushlight.cli.options import AsJson
from rushlight.cli.terminal import print_json, print_table, print_text
from rushlight.report.wording import format_count, format_size

if TYPE_CHECKING:
    from rushlight.compiler.cache.store import Entry, Store


def info(as_json: AsJson = False) -> None:
    """Show where the cache is and what it holds.

    \b
    Example:
      rushlight cache info
    """
    from rushlight.compiler.cache.store import CAPACITY, Store, default_folder

    store = Store(default_folder())
    summary = _summary(store, list(store.entries()))
    if as_json:
        print_json(summary | {"capacity": CAPACITY})
        return
    size = f"{format_size(summary.pop('bytes'))} of at most {format_size(CAPACITY)}"
    print_table([*summary.items(), ("size", size)])


def clear(as_json: AsJson = False) -> None:
    """Remove every program and kernel from the cache.

    \b
    Example:
      rushlight cache clear
    """
    from rushlight.compiler.cache.store import Store, default_folder

    store = Store(default_folder())
    summary = _summary(store, store.clear())
    if as_json:
        print_json(summary)
        return
    print_text(
        f"Removed {format_count(summary['programs'], 'program')} and "
        f"{format_count(summary['kernels'], 'kernel')} ({format_size(summary['bytes'])}) "
        f"from {store.folder}."
    )


def _summary(store: "Store", entries: Sequence["Entry"]) -> dict[str, Any]:
    from rushlight.compiler.cache.store import Level

    counts = {level.value: sum(entry.level is level for entry in entries) for level in Level}
    return {"folder": str(store.folder), **counts, "bytes": sum(entry.bytes for entry in entries)}
