"""Lets a statement be run again, up to a choice that then goes the other way.

Python cannot return twice from `bool(x)`. So each step that adds to the trace is logged, and when
the statement is repeated its steps are answered from the log, until the choice is reached.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from rushlight.compiler.frontends.torch.convert.flow.plan import Stuck

Result = TypeVar("Result")


class _Step(NamedTuple):
    key: object
    result: Any


class WouldChoose(BaseException):
    """A statement that was only being tried has more than one way through it."""


@dataclass
class Owner:
    """A statement that is being run on each way through it."""

    is_trial: bool = False
    pending: list[list[_Step]] = field(default_factory=lambda: [[]])  # the ways that are to come
    start: int = 0  # in the log, of this run
    repeated: int = 0  # how many of its steps an earlier run took


class Journal:
    def __init__(self) -> None:
        self._log: list[_Step] = []
        self._script: deque[_Step] = deque()
        self._owners: list[Owner | None] = [None]

    def __len__(self) -> int:
        return len(self._log)

    @property
    def owner(self) -> Owner | None:
        """None where nothing could be run again, and so no choice can be made."""
        return self._owners[-1]

    def has(self, key: str, start: int) -> bool:
        """Whether such a step has been taken since the log had that length."""
        return any(step.key == key for step in self._log[start:])

    def step(self, key: object, action: Callable[[], Result]) -> Result:
        step = self._script.popleft() if self._script else _Step(key, action())
        if step.key != key:
            raise Stuck(
                "does something else when it is run again for the other side of a branch, as a "
                "cache or a generator would. Compute that before the branch"
            )
        self._log.append(step)
        return step.result  # type: ignore[no-any-return]

    def choose(self, count: int) -> int:
        """Gives 0, and has the statement that owns the choice run again for each other number."""
        owner = self.owner
        assert owner is not None
        if owner.is_trial:
            raise WouldChoose
        chosen = self.step(count, int)
        if len(self._log) - owner.start > owner.repeated:
            before = self._log[owner.start : -1]
            owner.pending += ([*before, _Step(count, n)] for n in range(count - 1, 0, -1))
        return chosen

    @contextmanager
    def running(self, owner: Owner | None) -> Iterator[None]:
        """Within, the owner's next way is run."""
        if owner is not None:
            script = owner.pending.pop()
            owner.start, owner.repeated = len(self._log), len(script)
            # If an outer statement is being repeated, its script has these steps already.
            self._script = self._script or deque(script)
        self._owners.append(owner)
        try:
            yield
        finally:
            self._owners.pop()
