"""Functions for `rushlight compile tests.cli.models:FUNCTION`."""

import torch

import rushlight


class Nested(torch.nn.Module):
    def forward(self, pair, *, bias):
        return {"sum": pair[0] + pair[1] + bias, "rest": (pair[0] * pair[1], None)}


def network(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.ReLU(), torch.nn.Linear(5, 2)).eval()


def with_example():
    print("building the model")
    return network(), (torch.ones(2, 3),)


def nested():
    return rushlight.Method(Nested(), ((torch.ones(2), torch.ones(2)),), {"bias": torch.ones(2)})


def broken():
    raise KeyError("no such layer")
