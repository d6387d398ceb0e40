"""A model of the zoo, and what it means for its compiled form to be right."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

import rushlight

TOLERANCE = 1e-4  # Of the output's largest magnitude.


@dataclass(frozen=True)
class Entry:
    module: nn.Module  # Returns one tensor.
    shapes: dict[str, str]
    make_inputs: Callable[..., tuple[torch.Tensor, ...]]
    sizes: list[tuple[int, ...]]  # Arguments of `make_inputs`. The first is the traced example.
    where: list[str] = field(default_factory=list)

    def compile(self, **options):
        example = self.make_inputs(*self.sizes[0])
        return rushlight.compile(
            self.module, example, shapes=self.shapes, where=self.where, **options
        )

    def eager(self, inputs):
        with torch.no_grad():
            return self.module(*inputs).numpy()

    def exact(self, inputs):
        widened = [tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs]
        with torch.no_grad():
            return copy.deepcopy(self.module).double()(*widened).numpy()

    def assert_matches(self, actual, inputs):
        """Close to eager, or else, where rounding is amplified, as close to float64 as eager is.

        Gives the distance from eager, as a share of the output's largest magnitude.
        """
        expected = self.eager(inputs)
        label = f"for inputs of shapes {[tuple(tensor.shape) for tensor in inputs]}"
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
        scale = np.abs(expected).max()
        assert 0 < scale < np.inf, f"eager's output would hide mistakes {label}"
        error = np.abs(actual - expected).max() / scale
        if error <= TOLERANCE:
            return error
        exact = self.exact(inputs)
        ours, eagers = (np.abs(output - exact).max() / scale for output in (actual, expected))
        assert ours <= eagers, (
            f"{error:.1e} from eager {label}; {ours:.1e} from float64, where eager is {eagers:.1e}"
        )
        return error

    def assert_one_file_serves_every_size(self, folder):
        """Gives the largest distance from eager."""
        path, errors = folder / "model.rush", []
        self.compile(cache=False).save(path)
        with rushlight.load(path) as model:
            for sizes in self.sizes:
                inputs = self.make_inputs(*sizes)
                errors.append(self.assert_matches(model(*(x.numpy() for x in inputs)), inputs))
        path.unlink()  # pytest keeps its last few folders, and these files are large.
        return max(errors)
