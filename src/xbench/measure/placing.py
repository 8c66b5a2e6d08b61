"""Trace each kernel of a profile back to the model's own calls: a module, and its operator."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from xbench.analysis.parts import parent_of
from xbench.protocol.messages import Profiled
from xbench.results.document import Call, PlacedKernel

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

PRODUCT = re.compile("Conv(?!ert)|Gemm|MatMul|FullyConnected")  # in a node's type or kernel's name
# Runtimes drop and move these freely, so they tell nothing of which calls were fused.
INCIDENTAL = re.compile(
    "Reshape|Squeeze|Unsqueeze|Flatten|Identity|Transpose|Slice|Split|Cast|.*[Qq]uantizeLinear"
)
LOOKAHEAD = 4  # a kernel that names no node is taken to feed one of this many later kernels


class Origin(NamedTuple):
    """Where in the torch model a node came from."""

    module: str
    operator: str
    traced_call: str = ""  # the exporter's name for the call, which may have become several nodes


@dataclass(eq=False)
class Node:
    """A node of the ONNX graph that depends on an input of the model."""

    kind: str
    position: int
    inputs: list[Node]  # without those that give only sizes
    is_size: bool  # it is computed from the sizes of tensors alone
    call: Call | None = None
    readers: list[Node] = field(default_factory=list)


class Numbering:
    """Names a module's calls alike in torch and in its export: 'relu#2' is its second ReLU."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def call(self, module: str, operator: str) -> Call:
        name = re.sub(r"^aten::conv(\dd|_transpose\dd)$", "aten::convolution", operator.rstrip("_"))
        self._counts[module, name] += 1
        return Call(module, f"{name}#{self._counts[module, name]}")


def placed(profile: Profiled, graph_path: str | None) -> list[PlacedKernel]:
    nodes = _read_graph(graph_path) if graph_path else {}
    in_graph = {
        position: GraphKernel(kernel.name, list(_look_up(kernel.nodes, nodes)))
        for position, kernel in enumerate(profile.kernels)
        if kernel.kind == "work" and kernel.nodes
    }
    Attribution(list(in_graph.values())).divide(nodes.values())
    numbering = Numbering()
    kernels = []
    for position, kernel in enumerate(profile.kernels):
        calls = in_graph[position].calls() if position in in_graph else []
        if kernel.kind == "work" and kernel.module is not None:
            calls = [numbering.call(kernel.module, kernel.name)]
        kernels.append(PlacedKernel(kernel.name, float(f"{kernel.ms:.5g}"), calls, kernel.kind))
    return kernels


def _look_up(names: Iterable[str], nodes: dict[str, Node]) -> Iterator[Node]:
    """Runtimes append the names of their passes, as in 'node_Conv_3/WithoutBiases'."""
    for name in names:
        while name and name not in nodes:
            name = name.rpartition("/")[0]
        if name in nodes:
            yield nodes[name]


def _read_graph(path: str) -> dict[str, Node]:
    """The nodes, each with its call, by their own names and by the names of their outputs."""
    import onnx  # it is slow to import

    graph = onnx.load(path, load_external_data=False).graph
    by_output = _linked_nodes(graph)
    nodes = list(dict.fromkeys(by_output.values()))
    _assign_calls(nodes, [_origin(proto) for proto in graph.node])
    by_name = {graph.node[node.position].name: node for node in nodes}
    by_name.pop("", None)
    return by_output | by_name


def _linked_nodes(graph: GraphProto) -> dict[str, Node]:
    """The nodes that depend on an input of the model, by the names of their outputs."""
    model_inputs = {value.name for value in graph.input} - {w.name for w in graph.initializer}
    by_output: dict[str, Node] = {}
    for position, proto in enumerate(graph.node):
        sources = [by_output[name] for name in proto.input if name in by_output]
        if not sources and model_inputs.isdisjoint(proto.input):
            continue
        # Runtimes fold sizes into constants, so no kernel is fused along such an edge.
        inputs = [source for source in sources if not source.is_size]
        is_size = proto.op_type in ("Shape", "Size") or bool(sources and not inputs)
        node = Node(proto.op_type, position, [] if is_size else inputs, is_size)
        by_output |= {name: node for name in proto.output if name}  # an omitted one has no name
        for source in sources:
            source.readers.append(node)
    return by_output


def _assign_calls(nodes: list[Node], origins: list[Origin]) -> None:
    """`origins` has an entry for each position in the graph."""
    modules = {origin.module for origin in origins}
    parents = {name[: dot.start()] for name in modules for dot in re.finditer(r"\.", name)}
    numbering = Numbering()
    calls: dict[str | int, Call] = {}
    for node in nodes:
        if "quantizelinear" in node.kind.lower():
            continue
        module, operator, traced_call = origins[node.position]
        # With no record of the call, a module without children is one call, and so is a node.
        innermost = "" if module in parents else module
        key = traced_call or innermost or node.position
        if key not in calls:
            path = re.sub(r"^call(\.|$)", "", module)  # an export holds the model as `call`
            calls[key] = numbering.call(path, operator)
        node.call = calls[key]
    # Quantising is a cost of the call that reads its result, or else of the call before it.
    for node in reversed(nodes):
        node.call = node.call or next((reader.call for reader in node.readers if reader.call), None)
    for node in nodes:
        if node.call is None and node.inputs:
            node.call = node.inputs[0].call


def _origin(proto: NodeProto) -> Origin:
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    scopes = _parsed_list(metadata.get("pkg.torch.onnx.name_scopes", ""))
    classes = _parsed_list(metadata.get("pkg.torch.onnx.class_hierarchy", ""))
    if len(scopes) < 2 or not classes:
        return Origin(_module_in(proto.name), proto.op_type)
    module, traced_call = scopes[-2:]
    operator = "::".join(classes[-1].split(".")[:2])
    if "batch_norm" not in operator:
        return Origin(module, operator, traced_call)
    if not PRODUCT.match(proto.op_type):
        return Origin(module, "aten::batch_norm", traced_call)
    # The exporter folded the batch norm into a product, whose module only the weight's name gives.
    weight = re.match(r"(.+)\.weight", proto.input[1])
    operator = "aten::convolution" if proto.op_type.startswith("Conv") else "aten::linear"
    return Origin(weight[1] if weight else module, operator, traced_call)


def _parsed_list(text: str) -> list[str]:
    try:
        return list(map(str, ast.literal_eval(text)))
    except (SyntaxError, ValueError, TypeError):
        return []


def _module_in(name: str) -> str:
    """The older exporter calls a convolution of stem.0 '/stem/stem.0/Conv'."""
    path: list[str] = []
    for scope in re.findall("([^/]+)/", name):
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path)


@dataclass
class GraphKernel:
    """A kernel of a runtime that runs the ONNX graph."""

    name: str
    named: list[Node]  # the runtime names only some of the nodes that it has fused
    computed: list[Node] = field(default_factory=list)  # all of them, as Attribution infers

    @property
    def is_product(self) -> bool:
        return PRODUCT.search(self.name) is not None

    def calls(self) -> list[Call]:
        """The main call first. For a fusion of several modules' products, that is their parent."""
        nodes = [node for node in self.computed if not INCIDENTAL.fullmatch(node.kind)]
        nodes = nodes or self.computed[-1:]
        products = [node.call for node in nodes if node.call and PRODUCT.search(node.kind)]
        # After the products come the nodes whose type is in the kernel's name.
        nodes.sort(key=lambda node: (node.kind not in self.name, -len(node.kind)))
        calls = list(dict.fromkeys(products + [node.call for node in nodes if node.call]))
        if len({call.module for call in products}) > 1:
            parent = parent_of(call.module for call in products)
            calls.insert(0, Call(parent, f"{self.name}#{self.computed[0].position}"))
        return calls


class Attribution:
    """Infers which kernel computes each node, starting from the nodes that the kernels name."""

    def __init__(self, kernels: list[GraphKernel]) -> None:
        self._kernels = kernels
        # For each node, the position of its kernel.
        self._owners = {node: n for n, kernel in enumerate(kernels) for node in kernel.named}

    def divide(self, nodes: Iterable[Node]) -> None:
        """Fills in each kernel's `computed`. The surest steps come first."""
        self._claim_products()
        self._guess_unnamed_kernels()
        self._claim_other_fusions()
        for node in sorted(set(nodes), key=lambda node: node.position):
            self._claim_leftover(node)
            if node in self._owners:
                self._kernels[self._owners[node]].computed.append(node)
        for kernel in self._kernels:
            kernel.computed = kernel.computed or kernel.named
        self._attach_preparing_kernels()

    def _unclaimed_before(self, kernel: GraphKernel, *, past_products: bool = True) -> list[Node]:
        """The nodes that lead to a kernel's named ones and have no kernel yet, nearest first."""
        unclaimed = []
        queue = [source for node in kernel.named for source in node.inputs]
        for node in queue:
            if node not in self._owners and node not in unclaimed:
                unclaimed.append(node)
                if past_products or not PRODUCT.search(node.kind):
                    queue += node.inputs
        return unclaimed

    def _claim_products(self) -> None:
        """A product's kernel may name only the last node of its fusion, such as the ReLU."""
        for position, kernel in enumerate(self._kernels):
            if kernel.is_product and not any(PRODUCT.search(node.kind) for node in kernel.named):
                fused = self._unclaimed_before(kernel, past_products=False)
                self._owners |= dict.fromkeys(fused, position)

    def _guess_unnamed_kernels(self) -> None:
        """A kernel that names no node computes the nearest call that has no kernel yet."""
        for position, kernel in reversed(list(enumerate(self._kernels))):
            if kernel.named or INCIDENTAL.fullmatch(kernel.name):
                continue
            taken = {node.call for node in self._owners}
            candidates = [
                node
                for later in self._kernels[position + 1 : position + 1 + LOOKAHEAD]
                for node in self._unclaimed_before(later)
                if node.call not in taken and not INCIDENTAL.fullmatch(node.kind)
            ]
            kernel.named = candidates[:1]
            self._owners |= dict.fromkeys(kernel.named, position)

    def _claim_other_fusions(self) -> None:
        """A kernel whose name is no type of its nodes is a fusion, as of a sum and its norm."""
        for position, kernel in enumerate(self._kernels):
            if not kernel.is_product and all(node.kind != kernel.name for node in kernel.named):
                self._owners |= dict.fromkeys(self._unclaimed_before(kernel), position)

    def _claim_leftover(self, node: Node) -> None:
        """A node that still has no kernel was fused into the kernel that made its last input."""
        makers = [self._owners[source] for source in node.inputs if source in self._owners]
        if makers:
            self._owners.setdefault(node, max(makers))

    def _attach_preparing_kernels(self) -> None:
        """A kernel that still has no node prepares the next one's input, as in a split norm."""
        for kernel, following in reversed(list(pairwise(self._kernels))):
            if not (kernel.computed or kernel.is_product):
                kernel.computed = kernel.named = following.named[:1]
