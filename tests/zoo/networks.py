"""Networks of the kinds that people write directly in torch.nn."""

import torch
import torch.nn.functional as F
from torch import nn


class UNet(nn.Module):
    """Pooling on the way down; a transposed convolution and a resize on the way up."""

    def __init__(self):
        super().__init__()
        self.top, self.middle = self.block(3, 12), self.block(12, 24)
        self.bottom = self.block(24, 48)
        self.widen = nn.ConvTranspose2d(48, 24, 2, stride=2)
        self.merge_middle, self.merge_top = self.block(48, 24), self.block(36, 12)
        self.head = nn.Conv2d(12, 5, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1),
            nn.GroupNorm(4, outputs),
            nn.SiLU(),
        )

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(F.max_pool2d(top, 2))
        x = self.widen(self.bottom(F.avg_pool2d(middle, 2)))
        x = self.merge_middle(torch.cat([x, middle], 1))
        x = F.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.merge_top(torch.cat([x, top], 1)))


class SuperResolution(nn.Module):
    """Reflection padding, instance norm, PReLU and a pixel shuffle, over a resized input."""

    def __init__(self):
        super().__init__()
        self.detail = nn.Sequential(
            nn.Conv2d(3, 20, 5, padding=2, padding_mode="reflect"),
            nn.InstanceNorm2d(20, affine=True),
            nn.PReLU(20),
            nn.Conv2d(20, 27, 3, padding=2, dilation=2),
            nn.PixelShuffle(3),
        )

    def forward(self, x):
        return torch.tanh(self.detail(x) + F.interpolate(x, scale_factor=3))


class Tagger(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.embedding = nn.Embedding(100, 24)
        self.recurrent = recurrent(24, 20, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(40, 7)

    def forward(self, words):
        return self.head(self.recurrent(self.embedding(words))[0]).log_softmax(-1)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.transformer = nn.Transformer(32, 4, 2, 2, dim_feedforward=72, batch_first=True)

    def forward(self, source, target):
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1], dtype=target.dtype)
        return self.transformer(source, target, tgt_mask=causal, tgt_is_causal=True)


class Vocoder(nn.Module):
    """Upsampling, then gated causal convolutions with growing dilation."""

    def __init__(self):
        super().__init__()
        self.upsample = nn.ConvTranspose1d(10, 16, 8, stride=4, padding=2)
        self.layers = nn.ModuleList(nn.Conv1d(16, 32, 3, dilation=2**i) for i in range(3))
        self.head = nn.utils.parametrizations.weight_norm(nn.Conv1d(16, 1, 7, padding=3))

    def forward(self, x):
        x = F.leaky_relu(self.upsample(x), 0.1)
        for layer in self.layers:
            x = x + F.glu(layer(F.pad(x, (2 * layer.dilation[0], 0))), dim=1)
        return self.head(x).squeeze(1)


class VideoClassifier(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv3d(3, 10, (3, 5, 5), stride=(1, 2, 2), padding=(1, 2, 2)),
            nn.BatchNorm3d(10),
            nn.Hardswish(),
            nn.MaxPool3d((1, 2, 2)),
            nn.Conv3d(10, 20, 3, padding=1, groups=2),
            nn.ELU(),
            nn.AdaptiveAvgPool3d(1),
            nn.Flatten(),
            nn.Linear(20, 6),
        )


class GraphNetwork(nn.Module):
    """Message passing: a gather along the edges, and a sum with repeated indices."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(12, 12) for _ in range(2))

    def forward(self, nodes, edges):
        sources, targets = edges
        degree = nodes.new_ones(nodes.shape[0]).index_add(
            0, targets, nodes.new_ones(edges.shape[1])
        )
        for layer in self.layers:
            nodes = layer(nodes.index_add(0, targets, nodes[sources]) / degree[:, None]).relu()
        return nodes
