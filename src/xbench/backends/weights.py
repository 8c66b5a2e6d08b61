"""weights=constant: a layer that is compiled for each set of weights that it is called with."""

from collections.abc import Callable
from weakref import WeakValueDictionary, finalize

from xbench.backends.base import Backend, Layer, Tensor, Unsupported
from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array

# Builds a layer from its constant operands' values, by name. The layer still takes every operand.
Compile = Callable[[dict[str, Array]], Layer]

MOST_MODELS = 512  # cache=cold needs one for each copy of the weights
COMPUTED = "its weights are run-time inputs, as the backend does not pass on those that it uploaded"


class Weights:
    """Knows which tensors are uploaded weights. Nothing else is ever made a constant."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._uploaded: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def uploaded(self, tensor: Tensor, spec: Spec) -> Tensor:
        if spec.weight:
            self._uploaded[id(tensor)] = tensor
        return tensor

    def layer(self, case: Case, compile_: Compile, read: Callable[[Tensor, Spec], Array]) -> Layer:
        specs = operator(case.operator).operands(case)
        first = next((index for index, spec in enumerate(specs) if spec.weight), None)
        if first is None or case.backward or self._backend.settings.weights == "input":
            return compile_({})
        # By the ids of the weights. The key () is for the layer that takes them as inputs.
        compiled: dict[tuple[int, ...], Layer] = {}

        def compile_for(weights: tuple[Tensor, ...]) -> Layer:
            key = tuple(map(id, weights))
            if not all(identity in self._uploaded for identity in key):
                if () not in compiled:
                    self._backend.notes.append(COMPUTED)
                    compiled[()] = compile_({})
                return compiled[()]
            if len(compiled) >= MOST_MODELS:
                raise Unsupported(
                    f"cache=cold would need over {MOST_MODELS} models with constant weights; "
                    "use larger operands, or weights=input"
                )
            pairs = zip(weights, specs[first:], strict=True)
            compiled[key] = compile_({spec.name: read(tensor, spec) for tensor, spec in pairs})
            for tensor in weights:  # a later tensor may get the same id
                finalize(tensor, compiled.pop, key, None)
            return compiled[key]

        def layer(*operands: Tensor) -> Tensor:
            weights = operands[first:]  # they follow the data
            return (compiled.get(tuple(map(id, weights))) or compile_for(weights))(*operands)

        return layer
