"""The variables that a statement can see, and random expressions over them."""

import random
import re
from dataclasses import dataclass, replace

from tests.random_programs.expressions import FRESH, LEAVES, OTHERS, WITH_WEIGHTS, WORDS

_FIELD = re.compile(r"\{(\w+)\}")
_TRIES = 6


@dataclass(frozen=True)
class Variable:
    text: str  # a name, or an element such as `x[i]`
    kind: str
    assignable: bool = False
    writable: bool = False  # It is only given fresh tensors, so a write never reaches an input.


@dataclass(frozen=True)
class Scope:
    rng: random.Random
    has_weights: bool
    variables: tuple[Variable, ...] = ()
    returns: tuple[str, ...] = ()  # the kinds that the method returns
    in_helper: bool = False
    depth: int = 0  # of blocks
    loops: int = 0

    def plus(self, *variables):
        return replace(self, variables=self.variables + variables)

    def freeze(self, *texts):
        """No statement assigns to these, so that a loop's indices stay valid and it ends."""
        frozen = (replace(v, assignable=False) if v.text in texts else v for v in self.variables)
        return replace(self, variables=tuple(frozen))

    def of_kind(self, *kinds):
        return [variable for variable in self.variables if variable.kind in kinds]

    def pick(self, *kinds):
        """The newest are the likeliest, so that a loop's body uses its element."""
        found = self.of_kind(*kinds)
        return self.rng.choices(found, [1.6**k for k in range(len(found))])[0]

    def fill(self, template, depth=1, **given):
        """The template with its fields drawn. Brackets abound, and are dropped in printing."""
        used = set(given.values())

        def field(match):
            name = match[1]
            if name.isupper() and name not in given:
                given[name] = self.pick(name.lower()).text
            if name in given:
                return given[name]
            if name in WORDS:
                return self.rng.choice(WORDS[name])
            for _ in range(_TRIES):  # Nobody writes `h - h`.
                text = self.expression(name, depth)
                if (bare := re.sub("[()]", "", text)) not in used:
                    break
            used.add(bare)
            return f"({text})"

        return _FIELD.sub(field, template)

    def choose(self, templates, depth=1, **given):
        def is_possible(template):
            names = (name for name in _FIELD.findall(template) if name not in given)
            return all(self.of_kind(name.lower()) for name in names if name.isupper())

        return self.fill(self.rng.choice(list(filter(is_possible, templates))), depth, **given)

    def expression(self, kind, depth=1):
        if kind in LEAVES and (depth <= 0 or self.rng.random() < 0.35):
            return self.choose(LEAVES[kind], 0)
        return self.choose([*self._fresh(kind), *OTHERS[kind]], depth - (kind in LEAVES))

    def fresh(self, kind):
        return self.choose(self._fresh(kind), 0)

    def _fresh(self, kind):
        return FRESH.get(kind, []) + (WITH_WEIGHTS.get(kind, []) if self.has_weights else [])
