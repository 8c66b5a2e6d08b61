"""A line of the user's code as a workload. It undoes changes to the inputs, and spots views."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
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
        self._row, self._scope = work.row, Scope(backend, work, seed)
        self._reader = self._scope.reader
        self._text = work.code.text
        # A compiler takes no iterator for a result, and once it is compiled draining costs nothing.
        self._drains = backend.settings.compile
        self._run = self._new_run()
        self.bytes = sum(each.spec.bytes for each in work.row.inputs)
        self.sync = lambda result: self._reader.sync_for(result)(result)
        self._changed: list[str] = []  # the names whose values a run changes
        self._fingerprints = self._scope.fingerprints() if work.row.check else {}

    def _new_run(self) -> Run:
        names = self._scope.names
        return self.backend.expression(code.as_function(self._text, names, self._drains), names)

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
        found, notes = leaves(result), self.backend.notes
        self.check_devices(map(self._reader.device, found))
        for leaf in filter(self._reader.is_foreign, found):
            notes.append(
                f"its result is from {type(leaf).__module__.partition('.')[0]}, so the time "
                "includes reading it as a NumPy array, to wait for it"
            )
        outputs = replace(self.outputs(result), given=self._fingerprints)
        outputs.unused = self._scope.unused()
        if self._changed:
            notes.append(PUT_BACK.format(", ".join(self._changed)))
        elif self._row.has_rivals and outputs.arrays:
            outputs.is_view = self._is_view(outputs)
        return outputs

    def outputs(self, result: Any) -> Outputs:
        """Code such as `x.sort()` returns nothing, and its outputs are the inputs it changes."""
        scope, reader = self._scope, self._reader
        found = leaves([scope.names[x] for x in self._changed] if result is None else result)
        arrays = list(map(reader.array, found))
        unread = [type(x).__name__ for x, array in zip(found, arrays, strict=True) if array is None]
        if unread or not found:
            why = f"xbench cannot read a {unread[0]}" if unread else "it has no result"
            return Outputs([], [], [], unchecked=why)
        unused = scope.unused()
        made = [reader.dtype(value) for name, value in scope.made_by_setup() if name not in unused]
        return Outputs(
            [array for array in arrays if array is not None],
            list(map(reader.dtype, found)),
            [*scope.dtypes, *self.backend.rounds_to(), *made],
        )

    def measure_rounding(self, outputs_file: str) -> None:
        """Moves every float to a neighbour, which is no more than rounding it could have done."""
        epsilons, nudged = [0.0], []

        def nudge(array: Array, dtype: str) -> Array:
            if dtype not in EPSILONS:
                return array
            epsilons.append(EPSILONS[dtype])
            factors = 1 + EPSILONS[dtype] * rng.choice((-1, 1), array.shape)
            return np.asarray(array * factors).astype(array.dtype)

        rng, outputs = np.random.RandomState(self.seed), Outputs.load(outputs_file)
        with suppress(Exception):  # the code may insist on its exact inputs
            for _ in range(NUDGES):
                if self.restore:
                    self.restore()
                with self._tensors_changed(nudge) as rebound:
                    run = self._new_run() if rebound else self._run
                    self.sync(result := run())
                    nudged.append(self.outputs(result))
            add_rounding(outputs, nudged, max(epsilons))
            outputs.save(outputs_file)

    def _is_view(self, outputs: Outputs) -> bool:
        """A view follows what it looks at when that is overwritten."""

        def differs(result: Any) -> bool:
            return not any(map(same, outputs.arrays, self.outputs(result).arrays))

        unread = self.call(self._run)[1]  # MegEngine keeps the values that it was once asked for
        with self._tensors_changed(lambda array, _: (array == 0).astype(array.dtype)):
            follows = differs(unread)
        if follows:
            return not differs(self.call(self._run)[1])  # or else it is merely random
        return any(unread is node.value for node in self._scope.nodes())

    @contextmanager
    def _tensors_changed(self, change: Callable[[Array, str], Array]) -> Iterator[bool]:
        """Gives each tensor new values for a while. Yields whether any had to be replaced."""
        scope, names = self._scope, dict(self._scope.names)
        copies = [(x, copy) for x in scope.nodes() if (copy := scope.copy(x.value)) is not None]

        def put(change: Callable[[Array, str], Array]) -> None:
            for (path, tensor, _), copy in copies:
                with suppress(ValueError, RuntimeError, TypeError):  # read-only, or a broadcast
                    scope.put(path, tensor, change(copy, self._reader.dtype(tensor)))

        put(change)
        try:
            yield any(scope.names[name] is not value for name, value in names.items())
        finally:
            put(lambda array, _: array)
            scope.names |= names
