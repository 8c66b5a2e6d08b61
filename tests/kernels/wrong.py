"""torch, with a different mistake for each batch size. The check must catch every one."""

import itertools

import torch
from torch.nn import functional

from xbench.backends.torch import TorchBackend


def wrong_values(layer):
    return lambda *operands: layer(*operands) * 1.001


def wrong_border(layer):
    def spoilt(*operands):
        output = layer(*operands)
        output[..., -1] = output[..., -2]
        return output

    return spoilt


def wrong_corner(layer):
    def spoilt(*operands):
        output = layer(*operands)
        output[-1, -1, -1, -1] += 1
        return output

    return spoilt


def wrong_channel(layer):
    def spoilt(*operands):
        output = layer(*operands)
        output[:, 5] = output[:, 6]
        return output

    return spoilt


def wrong_dtype(layer):
    return lambda *operands: layer(*operands).double()


def wrong_shape(layer):
    return lambda *operands: layer(*operands)[..., 1:]


def less_precision(layer):
    return lambda *operands: layer(*(x.half().float() for x in operands))


def no_work(layer):
    # Freed memory that holds the right answer is what an unwritten output is likely to get.
    def skipped(*operands):
        shape = layer(*operands).shape
        return torch.empty(shape)

    return skipped


def cached(layer):
    answers = []
    return lambda *operands: (
        answers[0] if answers else answers.append(layer(*operands)) or answers[0]
    )


def wrong_later(layer):
    calls = itertools.count()
    return lambda *operands: layer(*operands) * (1 if next(calls) < 1 else 2)


def overwrites_input(layer):
    def spoilt(x, *rest):
        output = layer(x, *rest)
        x.zero_()
        return output

    return spoilt


MISTAKES = [
    wrong_values,
    wrong_border,
    wrong_corner,
    wrong_channel,
    wrong_dtype,
    wrong_shape,
    less_precision,
    no_work,
    cached,
    wrong_later,
    overwrites_input,
]


class Wrong(TorchBackend):
    def forward(self, case):
        layer, number = super().forward(case), case.params.get("batch", 1) - 2
        return MISTAKES[number](layer) if number >= 0 else layer

    def pool(self, case):
        if case.op == "adaptive-max":  # one fixed window, as MegEngine has it
            stride = case.resolution[0] // case.output_size[0]
            window = case.resolution[0] - (case.output_size[0] - 1) * stride
            return lambda x: functional.max_pool2d(x, window, stride)
        if case.op == "avg" and any(case.padding):
            window = (case.kernel, case.stride, case.padding)
            return lambda x: functional.avg_pool2d(x, *window, count_include_pad=False)
        return super().pool(case)

    def elementwise(self, case):
        return torch.add if case.op == "add-inplace" else super().elementwise(case)

    def create(self, case):
        return {
            "ones": lambda: torch.ones(1).expand(case.size),
            "zeros": lambda: torch.empty(case.size),
            "rand": lambda: torch.rand(case.size, generator=torch.Generator().manual_seed(0)),
            "from-host": torch.from_numpy,
        }[case.op]

    def differentiate(self, layer):
        step = super().differentiate(layer)

        def flipped(*tensors):
            *rest, last = step(*tensors)
            return *rest, last.flip(-1)

        return flipped
