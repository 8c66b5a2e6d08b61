"""The arithmetic of a kernel that slides over an image, as in a convolution or a pool."""

from __future__ import annotations

from dataclasses import dataclass

# The parameters of a sliding kernel, at their values along an axis where it does nothing, such as
# the height of a 1-D layer.
FLAT_AXIS = {"resolution": 1, "kernel": 1, "stride": 1, "dilation": 1, "padding": 0}


@dataclass(frozen=True)
class Axis:
    """One spatial axis. The padding at its end is whatever gives the output."""

    resolution: int
    kernel: int
    stride: int
    dilation: int
    start_padding: int
    output: int

    @classmethod
    def inferred(
        cls,
        resolution: int,
        kernel: int,
        stride: int,
        dilation: int,
        start_padding: int | None = None,
        output: int | None = None,
        *,
        ceil_mode: bool = False,
    ) -> Axis:
        """The padding and the output each follow from the other. With neither, it is 'same'."""
        spare = resolution - (kernel - 1) * dilation - 1
        if start_padding is None:
            output = output or same_output(resolution, stride)
            start_padding = max(0, (output - 1) * stride - spare) // 2
        elif ceil_mode:  # the last window may hang over the edge, but must start inside it
            steps = -(-(spare + 2 * start_padding) // stride)  # rounded up
            output = min(steps, (resolution + start_padding - 1) // stride) + 1
        elif not output:
            output = (spare + 2 * start_padding) // stride + 1
        return cls(resolution, kernel, stride, dilation, start_padding, output)

    @property
    def reach(self) -> int:
        """From the kernel's first element to its last."""
        return (self.kernel - 1) * self.dilation

    @property
    def padding(self) -> int | None:
        """A padding for both sides that gives the output, as near `start_padding` as can be."""
        for padding in (self.start_padding, self.start_padding + 1, self.start_padding - 1):
            output = (self.resolution + 2 * padding - self.reach - 1) // self.stride + 1
            if padding >= 0 and output == self.output:
                return padding
        return None


def same_output(resolution: int, stride: int) -> int:
    """The output's size under 'same' padding."""
    return (resolution - 1) // stride + 1
