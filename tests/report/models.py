import torch
from torch import nn

HOSTILE = "\"'></title></script><img src=x onerror=alert(1)><!--&amp;"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 64), nn.Linear(64, 16)

    def forward(self, x):
        return self.down(self.up(x).relu())


class Network(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers, self.positions = layers, nn.Parameter(torch.ones(40, 16))

    def forward(self, x):
        return {HOSTILE: self.layers(x) + self.positions[: x.shape[1]]}


POSITIONS_LINE = Network.forward.__code__.co_firstlineno + 1
