"""A backend with a real regression: it computes every layer twice."""

from xbench.backends.torch import TorchBackend


class TwiceAsSlow(TorchBackend):
    def build(self, case):
        layer = super().build(case)

        def twice(*operands):
            layer(*operands)
            return layer(*operands)

        return twice
