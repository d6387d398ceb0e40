"""Goes between a method's flat tensors and the nested values that its callers see."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rushlight.runtime.signature import Tree, named_tuple_class


def nested(tree: Tree, inputs: Sequence[Any]) -> Any:
    """The argument that a tree of the signature makes from the flat inputs."""
    match tree:
        case {"number": index} if np.size(inputs[index]) == 1:
            return np.asarray(inputs[index]).item()
        case {"tensor": index} | {"number": index}:
            return inputs[index]
        case {"tuple": items}:
            return tuple(nested(item, inputs) for item in items)
        case {"list": items}:
            return [nested(item, inputs) for item in items]
        case {"dict": pairs}:
            return {key: nested(item, inputs) for key, item in pairs}
        case {"namedtuple": pairs}:
            record = named_tuple_class(tree["name"], tuple(field for field, _ in pairs))
            return record(*(nested(item, inputs) for _, item in pairs))
    return tree["constant"]


def outputs_in(tree: Tree, result: Any) -> Iterator[tuple[int, Any]]:
    """Each of the method's outputs in a nested result, with its index."""
    match tree:
        case {"tensor": index} | {"number": index}:
            yield index, result
        case {"tuple": items} | {"list": items}:
            for item, part in zip(items, result, strict=True):
                yield from outputs_in(item, part)
        case {"dict": pairs} | {"namedtuple": pairs}:
            parts = result.values() if isinstance(result, dict) else result
            for (_, item), part in zip(pairs, parts, strict=True):
                yield from outputs_in(item, part)
