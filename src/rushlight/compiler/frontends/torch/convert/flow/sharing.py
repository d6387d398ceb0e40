"""Notices when it matters that a merged tensor is a copy.

After `y = x if c else 2 * x`, y is a tensor of its own in the trace, though in PyTorch it may be x.
A write to either makes the other *stale*, and only a read of a stale tensor is a problem.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from rushlight.compiler.frontends.torch.sites import Place


class Sharing:
    def __init__(self, block_of: Callable[[torch.Tensor], int]) -> None:
        self._block_of = block_of
        self._blocks: dict[int, int] = {}  # the first that each storage was seen in
        self._storages: dict[int, Any] = {}  # kept alive, so that no number is used again
        self._merges: dict[int, tuple[frozenset[int], Place]] = {}  # all that each may be

    def storage(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage() if tensor.layout is torch.strided else tensor
        self._storages[storage._cdata] = storage
        self._blocks.setdefault(storage._cdata, self._block_of(tensor))
        return int(storage._cdata)

    def _sources(self, storage: int) -> frozenset[int]:
        return self._merges[storage][0] if storage in self._merges else frozenset((storage,))

    def older(self, tensors: Iterable[torch.Tensor], block: int) -> set[int]:
        """The storages from before a block that any of the tensors may be."""
        sources = (x for tensor in tensors for x in self._sources(self.storage(tensor)))
        return {x for x in sources if self._blocks[x] < block}

    def merge(
        self, result: torch.Tensor, parts: Iterable[torch.Tensor], place: Place, block: int
    ) -> None:
        storage = self.storage(result)
        self._blocks[storage] = block
        sources = self._sources(storage).union(*(self._sources(self.storage(x)) for x in parts))
        self._merges[storage] = sources, place

    def spoilt_by(self, written: torch.Tensor) -> dict[int, Place]:
        storage = self.storage(written)
        sources, stale = self._sources(storage), dict[int, Place]()
        for other, (theirs, place) in self._merges.items():
            if not sources.isdisjoint(theirs):
                stale |= dict.fromkeys(sources if other == storage else (other,), place)
        stale.pop(storage, None)
        return stale
