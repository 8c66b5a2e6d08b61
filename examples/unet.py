"""A small U-Net for segmentation.

xbench model examples/unet.py -b torch,torch:compile=on,onnxruntime,openvino
"""

import torch
from torch import nn
from torch.nn import functional


def stage(channels_in, channels_out):
    layers = []
    for channels in (channels_in, channels_out):
        convolution = nn.Conv2d(channels, channels_out, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, width=16, classes=2):
        super().__init__()
        self.down = nn.ModuleList([stage(3, width), stage(width, 2 * width)])
        self.bottom = stage(2 * width, 4 * width)
        self.up = nn.ModuleList([stage(6 * width, 2 * width), stage(3 * width, width)])
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, image):
        x, skips = image, []
        for down in self.down:
            skips.append(down(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up in self.up:
            x = functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = up(torch.cat([x, skips.pop()], 1))
        return self.head(x)


def build():
    return UNet(), (torch.randn(1, 3, 128, 128),)
