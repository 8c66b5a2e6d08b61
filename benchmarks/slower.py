"""A backend with a real regression: after each layer it spins for 30% of that layer's time."""

from time import perf_counter

from xbench.backends.torch import TorchBackend


class Slower(TorchBackend):
    def build(self, case):
        layer = super().build(case)

        def slower(*operands):
            start = perf_counter()
            result = layer(*operands)
            until = start + 1.3 * (perf_counter() - start)
            while perf_counter() < until:
                pass
            return result

        return slower
