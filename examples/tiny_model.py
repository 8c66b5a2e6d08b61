"""A small image model with a convolution, attention and an MLP.

xbench run examples/tiny_model.py -b torch,onnxruntime
xbench run examples/tiny_model.py examples/tiny_model.py:wide -b torch
"""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens):
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        mixed = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.projection(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.norm2(tokens))


class Model(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.stem = nn.Conv2d(3, width, kernel_size=8, stride=8)
        self.blocks = nn.Sequential(*(Block(width, heads=4) for _ in range(depth)))
        self.head = nn.Linear(width, 10)

    def forward(self, image):
        tokens = self.stem(image).flatten(2).transpose(1, 2).contiguous()
        return self.head(self.blocks(tokens).mean(1))


def build():
    """xbench calls this for the module and its example inputs."""
    return Model(width=128, depth=4), (torch.randn(1, 3, 128, 128),)


def wide():
    """As many weights, in one block."""
    return Model(width=256, depth=1), (torch.randn(1, 3, 128, 128),)
