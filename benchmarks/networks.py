"""ResNet-50 and ViT-B/16 with random weights, for `xbench model benchmarks/networks.py:NAME`."""

import runpy
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional


def convolution(channels_in, channels_out, kernel, stride=1):
    layer = nn.Conv2d(channels_in, channels_out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(channels_out))


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            convolution(channels, width, 1),
            nn.ReLU(inplace=True),
            convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            convolution(width, 4 * width, 1),
        )
        same = channels == 4 * width
        self.shortcut = nn.Identity() if same else convolution(channels, 4 * width, 1, stride)

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet50():
    layers, channels = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, depth, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for number in range(depth):
            layers.append(Bottleneck(channels, width, 1 if number else stride))
            channels = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)
    return nn.Sequential(*layers, *head), (torch.randn(1, 3, 224, 224),)


class Encoder(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.projection = heads, nn.Linear(width, width)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens):
        qkv = self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2)
        tokens = tokens + self.projection(mixed)
        return tokens + self.mlp(tokens)


class VisionTransformer(nn.Module):
    def __init__(self, width=768, depth=12, heads=12):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 197, width))
        self.encoders = nn.Sequential(*(Encoder(width, heads) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1000))

    def forward(self, image):
        patches = self.patches(image).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(image), -1, -1), patches], 1)
        return self.head(self.encoders(tokens + self.positions)[:, 0])


def vit_b():
    return VisionTransformer(), (torch.randn(1, 3, 224, 224),)


def large_unet():
    """Its activations take up to 100 MB each."""
    model, _ = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "unet.py"))["build"]()
    return model, (torch.randn(2, 3, 512, 512),)
