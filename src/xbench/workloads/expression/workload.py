"""A line of the user's code as a workload. It undoes changes to the inputs, and spots views."""

from contextlib import suppress
from typing import Any

import numpy as np

from xbench.backends.base import Backend
from xbench.harness.timer import Run, timed
from xbench.harness.tolerance import EPSILONS, add_rounding
from xbench.ops.values import Array
from xbench.protocol.outputs import Outputs
from xbench.protocol.work import ExpressionWork
from xbench.workloads import nested
from xbench.workloads.compared import PUT_BACK, ComparedWorkload
from xbench.workloads.expression import code
from xbench.workloads.expression.results import leaves
from xbench.workloads.expression.scope import Scope, same

NUDGES = 2


class ExpressionWorkload(ComparedWorkload):
    def __init__(self, backend: Backend, work: ExpressionWork, seed: int) -> None:
        super().__init__(backend, seed, work.row.check)
        self._row = work.row
        self._scope = Scope(backend, work, seed)
        self._reader = self._scope.reader
        self._text = work.code.text
        # A compiler takes no iterator for a result, and once it is compiled draining costs nothing.
        self._drains = backend.settings.compile
        self._run = self._new_run()
        self.bytes = sum(x.spec.bytes for x in work.row.inputs)
        self.sync = lambda result: self._reader.sync_for(result)(result)  # for the first call only
        self._changed: list[str] = []  # the names whose values a run changes
        self._fingerprints = self._scope.fingerprints() if work.row.check else {}

    def _new_run(self) -> Run:
        names = self._scope.names
        function = code.as_function(self._text, names, drain=self._drains)
        return self.backend.expression(function, names)

    def make_run(self, layers: int) -> Run:
        return self._run

    def first_call(self) -> tuple[int, Any]:
        before = nested.Snapshot(self._scope.nodes(), self._scope)
        call_ns, result = self.call(self._run)
        if nested.is_lazy(result):
            self._drains = True
            self._run = self._new_run()
            draining_ns, result = timed(nested.drained, result)
            call_ns += draining_ns
        self.sync = self._reader.sync_for(result)
        self.sync(result)
        changes = dict(before.changes())
        self._changed = list(dict.fromkeys(path[0] for path in changes))
        self.put_back(changes, self._reader.token)
        return call_ns, result

    def first_outputs(self, result: Any) -> Outputs:
        values = leaves(result)
        notes = self.backend.notes
        self.check_devices(map(self._reader.device, values))
        for value in filter(self._reader.is_foreign, values):
            notes.append(
                f"its result is from {type(value).__module__.partition('.')[0]}, so the time "
                "includes reading it as a NumPy array, to wait for it"
            )
        outputs = self.outputs(result)
        outputs.given = self._fingerprints
        outputs.unused = self._scope.unused()
        if self._changed:
            notes.append(PUT_BACK.format(", ".join(self._changed)))
        elif self._row.has_rivals and outputs.arrays:
            outputs.is_view = self._is_view(outputs)
        return outputs

    def outputs(self, result: Any) -> Outputs:
        """Code such as `x.sort()` returns nothing, and its outputs are the inputs it changes."""
        scope, reader = self._scope, self._reader
        values = leaves([scope.names[name] for name in self._changed] if result is None else result)
        if not values:
            return Outputs(unchecked="it has no result")
        arrays = []
        for value in values:
            if (array := reader.array(value)) is None:
                return Outputs(unchecked=f"xbench cannot read a {type(value).__name__}")
            arrays.append(array)
        unused = scope.unused()
        setup_dtypes = [reader.dtype(x) for name, x in scope.setup_values() if name not in unused]
        return Outputs(
            arrays,
            dtypes=list(map(reader.dtype, values)),
            computed_in=[*scope.dtypes, *self.backend.rounds_to(), *setup_dtypes],
        )

    def measure_rounding(self, outputs_file: str) -> None:
        """Moves every float to a neighbour, which is no more than rounding it could have done."""
        outputs = Outputs.load(outputs_file)
        rng = np.random.RandomState(self.seed)
        restore = self.restore or (lambda: None)
        epsilons = [0.0]

        def nudge(array: Array, dtype: str) -> Array:
            if dtype not in EPSILONS:
                return array
            epsilons.append(EPSILONS[dtype])
            factors = 1 + EPSILONS[dtype] * rng.choice((-1, 1), array.shape)
            return np.asarray(array * factors).astype(array.dtype)

        def nudged_outputs() -> Outputs:
            restore()
            with self._scope.tensors_changed(nudge) as rebound:
                run = self._new_run() if rebound else self._run
                result = run()
                self.sync(result)
                return self.outputs(result)

        if any(array.dtype.kind in "iu" for array in outputs.arrays):
            restore()
            outputs.operands = [copy for _, copy in self._scope.copies()]
        with suppress(Exception):  # the code may insist on its exact inputs
            nudged = [nudged_outputs() for _ in range(NUDGES)]
            add_rounding(outputs, nudged, max(epsilons))
            outputs.save(outputs_file)

    def _is_view(self, outputs: Outputs) -> bool:
        """A view follows what it looks at when that is overwritten."""

        def differs(result: Any) -> bool:
            return not any(map(same, outputs.arrays, self.outputs(result).arrays))

        unread = self.call(self._run)[1]  # MegEngine keeps the values that it was once asked for
        with self._scope.tensors_changed(lambda array, _: (array == 0).astype(array.dtype)):
            follows = differs(unread)
        if follows:
            return not differs(self.call(self._run)[1])  # or else it is merely random
        return any(unread is node.value for node in self._scope.nodes())
