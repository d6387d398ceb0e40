"""Where in the user's model something came from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    operator: str = ""  # PyTorch's name for it, or a phrase such as "the `where` argument"
    file: str = ""  # without its folder, so that no path of the user's machine enters a file
    line: int = 0
    module: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else ""
        text = " in ".join(part for part in (self.operator, place) if part) or "the model"
        return f"{text} ({self.module})" if self.module else text


NOWHERE = Site()
