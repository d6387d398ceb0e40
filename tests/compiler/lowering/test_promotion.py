import itertools

import torch

from rushlight.compiler.frontends.torch.tensors import TORCH_DTYPES
from rushlight.compiler.graph import DType
from rushlight.compiler.lowering.promotion import promote_types


def test_every_pair_of_types_promotes_as_in_pytorch():
    for a, b in itertools.product(DType, repeat=2):
        expected = torch.promote_types(TORCH_DTYPES[a], TORCH_DTYPES[b])
        assert TORCH_DTYPES[promote_types(a, b)] is expected
