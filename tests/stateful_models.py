"""Modules that keep state whose shape changes, as people write them. Each takes [batch, t, 8]."""

import dataclasses
from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

WIDTH = 8


class Keys(nn.Module):
    """Attends to a buffer that starts as `start`."""

    def __init__(self, start):
        super().__init__()
        self.key = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("keys", start)

    def forward(self, x):
        self.keys = torch.cat([self.keys, self.key(x)], 1)
        return (x @ self.keys.transpose(1, 2)).softmax(-1) @ self.keys


class Prefix(Keys):
    """Its first keys serve every sequence of a batch."""

    def forward(self, x):
        self.keys = self.keys.expand(x.shape[0], -1, -1)
        return super().forward(x)


class Attention(nn.Module):
    """Causal attention with positions, and a cache that starts as None."""

    def __init__(self, window=None, positions=64):
        super().__init__()
        self.qkv, self.position = nn.Linear(WIDTH, 3 * WIDTH), nn.Embedding(positions, WIDTH)
        self.window = window
        self.register_buffer("k", None, persistent=False)
        self.v = None

    def forward(self, x):
        b, t, _ = x.shape
        offset = 0 if self.k is None else self.k.shape[2]
        at = torch.arange(offset, offset + t)
        q, k, v = self.qkv(x + self.position(at)).view(b, t, 3, 2, -1).permute(2, 0, 3, 1, 4)
        k = k if self.k is None else torch.cat([self.k, k], dim=2)
        v = v if self.v is None else torch.cat([self.v, v], dim=2)
        self.k, self.v = (k, v) if self.window is None else self.recent(k, v)
        mask = torch.arange(offset + t) <= at[:, None]
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(b, t, WIDTH)

    def recent(self, k, v):
        return k[:, :, -self.window :], v[:, :, -self.window :]

    def reset(self):
        self.k = self.v = None


@dataclasses.dataclass
class Cache:
    rows: torch.Tensor | None = None

    def update(self, new):
        self.rows = new if self.rows is None else torch.cat([self.rows, new], 1)
        return self.rows


class Helpers(nn.Module):
    """A helper object for each layer, which `reset` replaces."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.reset()

    def forward(self, x):
        for layer, cache in zip(self.layers, self.caches, strict=True):
            x = x + cache.update(layer(x)).mean(1, keepdim=True)
        return x

    def reset(self):
        self.caches = [Cache() for _ in self.layers]


class Sharing(nn.Module):
    """Its layers all hold one list, in which each keeps a tuple."""

    class Layer(nn.Module):
        def __init__(self, past, index):
            super().__init__()
            self.linear, self.past, self.index = nn.Linear(WIDTH, WIDTH), past, index

        def forward(self, x):
            pair = self.linear(x), x.transpose(1, 2)
            if (old := self.past[self.index]) is not None:
                pair = torch.cat([old[0], pair[0]], 1), torch.cat([old[1], pair[1]], -1)
            self.past[self.index] = pair
            return (x @ pair[1]).softmax(-1) @ pair[0]

    def __init__(self):
        super().__init__()
        past = [None, None]
        self.layers = nn.Sequential(*(self.Layer(past, index) for index in range(2)))

    def forward(self, x):
        return self.layers(x)


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.prev = None

    def forward(self, x):
        x = x.mean(1)
        self.prev = x if self.prev is None else 0.9 * self.prev + 0.1 * x
        return self.prev


class Streaming(nn.Module):
    """A causal convolution and an LSTM, each with its carry, and a buffer of fixed shape."""

    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv1d(WIDTH, WIDTH, 3), nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.tail = self.hidden = None
        self.register_buffer("frames", torch.tensor(0))

    def forward(self, x):
        self.frames.add_(x.shape[1])
        if self.tail is None:
            self.tail = x.new_zeros(x.shape[0], WIDTH, 2)
        padded = torch.cat([self.tail, x.transpose(1, 2)], 2)
        self.tail = padded[..., -2:].detach()
        y, self.hidden = self.lstm(self.conv(padded).transpose(1, 2), self.hidden)
        return y / self.frames


class Recent(nn.Module):
    """The last two calls' means, and a total that is made on first use and written in place."""

    def __init__(self):
        super().__init__()
        self.means = deque(maxlen=2)

    def forward(self, x):
        self.means.append(x.mean(1))
        if not hasattr(self, "total"):
            self.total = torch.zeros(x.shape[0], WIDTH)
        self.total += self.means[0]
        return torch.stack(list(self.means)).sum(0) + self.total


class Swapping(nn.Module):
    """Two tensors of different lengths that change places."""

    def __init__(self):
        super().__init__()
        self.a, self.b = torch.ones(2), torch.empty(0)

    def forward(self, x):
        self.a, self.b = torch.cat([self.b, x[0, :, 0]]), self.a
        return self.a.sum() + self.b.cumsum(0)
