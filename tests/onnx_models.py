"""A small network, and its export to ONNX."""

import warnings
from functools import cache
from io import BytesIO

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 2, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.mix = nn.Conv2d(2, 2, (3, 1), padding=(1, 0), groups=2, bias=False)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.mix(self.mix(x)))


@cache
def exported(*dynamic, net=Net, opset=None):
    file, axes = BytesIO(), {"image": {axis: f"axis{axis}" for axis in dynamic}}
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        image = (torch.ones(1, 3, 32, 32),)
        torch.onnx.export(
            net(),
            image,
            file,
            input_names=["image"],
            dynamic_axes=axes,
            dynamo=False,
            opset_version=opset,
        )
    return file.getvalue()
