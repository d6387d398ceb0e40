"""What a new user does first: export a model, compile it, and compare it with PyTorch.

It runs in a fresh installation, in an empty folder, and leaves `model.pt2`, `x.npy` and `y.npy`.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import rushlight


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Sequential(nn.Conv1d(3, 32, 3, 2, 1), nn.BatchNorm1d(32), nn.ReLU())
        self.encoder = nn.TransformerEncoderLayer(32, 4, 48, activation="gelu", batch_first=True)

    def forward(self, x):
        return self.encoder(self.patches(x).transpose(1, 2))


def main():
    assert Path(rushlight.__file__).is_relative_to(sys.prefix), rushlight.__file__
    torch.manual_seed(0)
    module, example = Model().eval(), (torch.randn(2, 3, 20),)
    rushlight.compile(module, example, shapes={"x": "batch, 3, length"}).save("direct.rush")
    model = rushlight.load("direct.rush")
    for batch, length in (1, 1), (2, 20), (3, 37):
        x = torch.randn(batch, 3, length)
        y = module(x).detach().numpy()
        np.testing.assert_allclose(model(x.numpy()), y, atol=1e-4, strict=True)

    any_size = torch.export.Dim.DYNAMIC
    exported = torch.export.export(module, example, dynamic_shapes=({0: any_size, 2: any_size},))
    torch.export.save(exported, "model.pt2")
    np.save("x.npy", x.numpy())
    np.save("y.npy", y)
    print("torch", torch.__version__)


if __name__ == "__main__":
    main()
