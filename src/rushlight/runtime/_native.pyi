"""The binding of the C runtime.

A "stored" array is aligned, C-contiguous and of the tensor's own type, with uint16 for bfloat16.
"""

from collections.abc import Callable
from typing import Any, overload

from numpy.typing import NDArray

class Handle:
    """A loaded model. It is freed once it is closed and no call is in flight."""

    @property
    def closed(self) -> bool: ...
    def close(self) -> None: ...
    def clone(self) -> Handle: ...
    def methods(self) -> list[tuple[str, str, list[tuple[str, str, int, bool]]]]:
        """Each method's name, JSON signature, and inputs as (name, dtype, rank, mutated)."""
    def states(self) -> list[tuple[str, str, tuple[int, ...], bool, bool]]:
        """Each state's name, dtype and first shape, and whether it grows or is resizable."""
    def read_state(self, index: int, /) -> NDArray[Any] | None:
        """A copy, as an output would be."""
    def write_state(self, index: int, stored: NDArray[Any], /) -> None: ...
    def clear_state(self, index: int, /) -> None: ...
    def state_length(self, index: int, /) -> int: ...
    def cut_state(self, length: int, /) -> None: ...
    def reset(self) -> None: ...
    def seed(self, seed: int, /) -> None: ...
    def fingerprint(self) -> bytes:
        """Differs between two models whose programs, attachments or weights differ."""
    def file_bytes(self) -> NDArray[Any]:
        """The loaded file, which stays mapped while this array lives."""
    def target(self) -> str: ...
    def threads(self) -> int: ...

def load(
    program: bytes | memoryview,
    weights: bytes | memoryview | None,
    verify: bool | None,
    threads: int,
    memory_limit: int,
    adapters: dict[str, Any],
) -> Handle:
    """Here `bytes` are a path, a memoryview is the contents of a file, and 0 means the default."""

class Caller:
    """Calls one method. Arguments that need any work go to the subclass's `_convert_and_call`."""

    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(
        self,
        handle: Handle,
        method: int,
        signature: dict[str, Any],
        named_tuple_class: Callable[[str, tuple[str, ...]], type],
        /,
    ) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _call_stored(self, stored: list[NDArray[Any]], /) -> Any: ...
    def _profile_stored(
        self, stored: list[NDArray[Any]], /
    ) -> tuple[list[tuple[int, int, int]], list[int]]: ...

def cpu_features() -> int:
    """A bit for each of `abi.CPU_FEATURES` that this processor and its system support."""

def usable_cpus() -> int:
    """How many CPUs this process may keep busy, by its affinity and its cgroups' quotas."""

def probe_arithmetic(steps: int, /) -> int:
    """Run independent float32 multiply-adds on the widest vectors, and give their FLOPs."""

def probe_memory(block: bytes, /) -> int:
    """Read the block once, and give the number of bytes read."""
