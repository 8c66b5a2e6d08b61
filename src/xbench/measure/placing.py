"""Trace each kernel of a profile back to the model's own calls: a module, and its operator."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from xbench.analysis.parts import parent_of
from xbench.protocol.messages import Profiled
from xbench.results.document import Call, PlacedKernel

PRODUCT = re.compile("Conv(?!ert)|Gemm|MatMul|FullyConnected")  # in a node's type or kernel's name
# Runtimes drop and move these freely, so they tell nothing of which calls were fused.
INCIDENTAL = re.compile(
    "Reshape|Squeeze|Unsqueeze|Flatten|Identity|Transpose|Slice|Split|Cast|.*[Qq]uantizeLinear"
)
LOOKAHEAD = 4  # kernels, among which one that names no node looks for the one that it feeds


@dataclass(eq=False)
class Node:
    kind: str
    position: int
    inputs: list["Node"]
    is_size: bool  # it is computed from the sizes of tensors alone
    call: Call | None = None
    readers: list["Node"] = field(default_factory=list)


class Numbering:
    """Names a module's calls alike in torch and in its export: 'relu#2' is its second ReLU."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def call(self, module: str, operator: str) -> Call:
        name = re.sub(r"^aten::conv(\dd|_transpose\dd)$", "aten::convolution", operator.rstrip("_"))
        self._counts[module, name] += 1
        return Call(module, f"{name}#{self._counts[module, name]}")


def placed(profile: Profiled, graph_path: str | None) -> list[PlacedKernel]:
    names = _read(graph_path) if graph_path else {}
    working = [kernel for kernel in profile.kernels if kernel.kind == "work" and kernel.nodes]
    named = [[x for name in kernel.nodes if (x := _find(name, names))] for kernel in working]
    covers = iter(_covers([kernel.name for kernel in working], named, names.values()))
    numbering, found = Numbering(), []
    for kernel in profile.kernels:
        calls = _calls(kernel.name, next(covers)) if kernel.kind == "work" and kernel.nodes else []
        if kernel.kind == "work" and kernel.module is not None:
            calls = [numbering.call(kernel.module, kernel.name)]
        found.append(PlacedKernel(kernel.name, float(f"{kernel.ms:.5g}"), calls, kernel.kind))
    return found


def _find(name: str, names: dict[str, Node]) -> Node | None:
    """Runtimes append the names of their passes, as in 'node_Conv_3/WithoutBiases'."""
    while name and name not in names:
        name = name.rpartition("/")[0]
    return names.get(name)


def _read(path: str) -> dict[str, Node]:
    """The nodes that depend on an input, by their names and by those of their outputs."""
    import onnx  # it is slow to import

    graph, numbering = onnx.load(path, load_external_data=False).graph, Numbering()
    fed = {x.name for x in graph.input} - {x.name for x in graph.initializer}
    made: dict[str, Node] = {}
    names: dict[str, Node] = {}
    calls: dict[object, Call] = {}
    origins = list(map(_origin, graph.node))
    parents = {x[: dot.start()] for x, _, _ in origins for dot in re.finditer(r"\.", x)}
    for position, proto in enumerate(graph.node):
        inputs = [made[name] for name in proto.input if name in made]
        if not inputs and fed.isdisjoint(proto.input):
            continue
        # Runtimes fold sizes into constants, so no kernel is fused along such an edge.
        data = [] if proto.op_type in ("Shape", "Size") else [x for x in inputs if not x.is_size]
        is_size = proto.op_type in ("Shape", "Size") or bool(inputs and not data)
        node = names[proto.name] = Node(proto.op_type, position, data, is_size)
        made |= dict.fromkeys(proto.output, node)
        for source in inputs:
            source.readers.append(node)
        module, operator, traced_as = origins[position]
        if module and module not in parents:  # with no better record, such a module is one call
            traced_as = traced_as or module
        module = re.sub(r"^call(\.|$)", "", module)  # an export holds the model as `call`
        if "quantizelinear" not in proto.op_type.lower():
            key = traced_as or position
            node.call = calls[key] = calls.get(key) or numbering.call(module, operator)
    for node in reversed(made.values()):  # quantising is a cost of the call that needs it
        node.call = node.call or next((x.call for x in node.readers if x.call), None)
    for node in made.values():
        node.call = node.call or next((x.call for x in node.inputs), None)
    names.pop("", None)
    return made | names


def _origin(proto: Any) -> tuple[str, str, str]:
    """A node's module, its operator, and the name of the traced call that it is a part of."""
    facts = {entry.key: entry.value for entry in getattr(proto, "metadata_props", ())}
    scopes, classes = (
        _listed(facts.get(f"pkg.torch.onnx.{key}", ""))
        for key in ("name_scopes", "class_hierarchy")
    )
    if len(scopes) < 2 or not classes:
        return _module_in(proto.name), proto.op_type, ""
    module, operator = scopes[-2], "::".join(classes[-1].split(".")[:2])
    if "batch_norm" not in operator:
        return module, operator, scopes[-1]
    if not PRODUCT.match(proto.op_type):
        return module, "aten::batch_norm", scopes[-1]
    # The exporter folds a batch norm into the product before it, of which only the weight tells.
    weight = re.match(r"(.+)\.weight", proto.input[1])
    operator = "aten::convolution" if proto.op_type.startswith("Conv") else "aten::linear"
    return weight[1] if weight else module, operator, scopes[-1]


def _listed(text: str) -> list[str]:
    try:
        return list(map(str, ast.literal_eval(text)))
    except (SyntaxError, ValueError, TypeError):
        return []


def _module_in(name: str) -> str:
    """The older exporter calls a convolution of stem.0 '/stem/stem.0/Conv'."""
    path: list[str] = []
    for scope in filter(None, name.split("/")[:-1]):
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path)


def _covers(kernels: list[str], named: list[list[Node]], nodes: Iterable[Node]) -> list[list[Node]]:
    """The nodes that each kernel computes. A runtime names only some of those that it has fused."""
    owners: dict[Node, int] = {node: at for at, own in enumerate(named) for node in own}

    def upstream(start: list[Node], through_products: bool = True) -> list[Node]:
        """The nodes that lead to these and have no kernel yet, the nearest first."""
        found, waiting = [], [source for node in start for source in node.inputs]
        for node in waiting:
            if node not in owners and node not in found:
                found.append(node)
                if through_products or not PRODUCT.search(node.kind):
                    waiting += node.inputs
        return found

    # A product that is named after the last node of its fusion.
    for at, (kernel, own) in enumerate(zip(kernels, named, strict=True)):
        if PRODUCT.search(kernel) and not any(PRODUCT.search(node.kind) for node in own):
            owners |= dict.fromkeys(upstream(own, through_products=False), at)
    # A kernel with a name of the runtime's own making computes a call that no kernel has yet.
    for at in (at for at in reversed(range(len(kernels))) if not named[at]):
        feeding = (x for later in named[at + 1 : at + 1 + LOOKAHEAD] for x in upstream(later))
        taken = {node.call for node in owners}
        if not INCIDENTAL.fullmatch(kernels[at]):
            lacking = (x for x in feeding if x.call not in taken)
            named[at] = [x for x in lacking if not INCIDENTAL.fullmatch(x.kind)][:1]
            owners |= dict.fromkeys(named[at], at)
    # Any other fusion, such as a norm with the addition before it.
    for at, (kernel, own) in enumerate(zip(kernels, named, strict=True)):
        if not PRODUCT.search(kernel) and kernel not in [node.kind for node in own]:
            owners |= dict.fromkeys(upstream(own), at)
    # What is left was fused into the kernel that made its last input.
    covers: dict[int, list[Node]] = defaultdict(list)
    for node in sorted(set(nodes), key=lambda node: node.position):
        if node not in owners and (makers := [owners[x] for x in node.inputs if x in owners]):
            owners[node] = max(makers)
        if node in owners:
            covers[owners[node]].append(node)
    found = [covers[at] or own for at, own in enumerate(named)]
    # Or else such a kernel prepares the next one's input, as the first step of a split norm does.
    for at in reversed(range(len(kernels) - 1)):
        if not (found[at] or PRODUCT.search(kernels[at])):
            found[at] = named[at] = named[at + 1][:1]
    return found


def _calls(kernel: str, nodes: list[Node]) -> list[Call]:
    """The main one first. For a fusion of several modules' products, that is their parent."""
    telling = [node for node in nodes if not INCIDENTAL.fullmatch(node.kind)] or nodes[-1:]
    products = [node.call for node in telling if node.call and PRODUCT.search(node.kind)]
    telling.sort(key=lambda node: (node.kind not in kernel, -len(node.kind)))
    calls = list(dict.fromkeys(products + [node.call for node in telling if node.call]))
    if len({call.module for call in products}) > 1:
        parent = parent_of(call.module for call in products)
        calls.insert(0, Call(parent, f"{kernel}#{nodes[0].position}"))
    return calls
