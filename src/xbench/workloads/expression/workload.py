"""A line of the user's code as a workload. It undoes changes to the inputs, and spots views."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from xbench.backends.base import Backend
from xbench.ops.case import Case
from xbench.ops.values import Array
from xbench.worker.protocol import Calibration, Start
from xbench.worker.timer import Run, now_ns
from xbench.workloads.base import Definition
from xbench.workloads.compared import ComparedWorkload
from xbench.workloads.expression import code
from xbench.workloads.expression.results import leaves
from xbench.workloads.expression.scope import Scope
from xbench.workloads.inputs import Input
from xbench.workloads.outputs import Outputs


class Expression(Definition):
    """Its case has `let` and `inputs`, and each column adds its `code` and `setup`."""

    shares_process = False  # a set-up may change anything in its process

    def written(self, case: Case) -> dict[str, Any]:
        lets = {name: _written(value) for name, value in case.let}
        return lets | {name: case.params[name] for name in ("input", "dtype") if case.params[name]}

    def display(self, case: Case) -> dict[str, Any]:
        names = [name for name, _ in case.let]
        return {
            "family": "expression",
            "name": "expr",
            "shape": "",
            "beside": names,
            "bare": ["input", "dtype"],
            "naming": names,
            "unit": "one run of the code",
            "check": "baseline" if case.check else "none",
        }

    def bytes(self, case: Case) -> int:
        return sum(Input(*fields).spec.bytes for fields in case.inputs)

    def shrinking_options(self, case: Case, memory: bool) -> str:
        return "a smaller --input or --setup"


def _written(value: Any) -> int | str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return value if type(value) is int else str(value)


class ExpressionWorkload(ComparedWorkload):
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        super().__init__(backend, case, seed)
        self.began_ns = now_ns()
        self._scope = scope = Scope(backend, case, seed)
        self._reader = scope.reader
        self._run = backend.expression(code.as_function(case.code, scope.names), scope.names)
        self.bytes = sum(each.spec.bytes for each in scope.inputs)
        self.sync = self._choose_sync
        self._changed: list[str] = []

    def make_run(self, layers: int) -> Run:
        return self._run

    def _choose_sync(self, first_result: Any) -> None:
        self.sync = self._reader.sync_for(first_result)
        self.sync(first_result)

    def _put_back(self, originals: dict[str, Array]) -> None:
        self._changed = list(originals)
        self.restore = partial(self._scope.put, originals) if originals else None

    def check(self, request: Start) -> Calibration:
        return replace(super().check(request), changed=self._changed)

    def runs(self, calibration: Calibration, cache_bytes: int) -> tuple[Run, Run]:
        if self.sync == self._choose_sync:  # a later round, whose process has checked nothing
            self._put_back(self._scope.values(calibration.changed))
            self.call(self._run)
        return super().runs(calibration, cache_bytes)

    def first_call(self, run: Run) -> tuple[int, Outputs]:
        before, set_up = self._scope.values(), self._scope.fingerprints()
        call_ns, result = self.call(run)
        after = self._scope.values(list(before))
        self._put_back({x: before[x] for x in after if not _same(before[x], after[x])})
        outputs = replace(self.outputs(result), set_up=set_up, unused=self._scope.unused())
        if self._changed:
            self.backend.notes.append(
                f"it changes {', '.join(self._changed)}, which is put back before each run, untimed"
            )
        elif self.case.compared and outputs.arrays:
            outputs.is_view = self._is_view(outputs, before)
        for leaf in filter(self._reader.is_foreign, leaves(result)):
            self.backend.notes.append(
                f"its result is from {type(leaf).__module__.partition('.')[0]}, so the time "
                "includes reading it as a NumPy array, to wait for it"
            )
        return call_ns, outputs

    def _is_view(self, outputs: Outputs, originals: dict[str, Array]) -> bool:
        """A view follows what it looks at when that is overwritten."""

        def put(values: dict[str, Array]) -> None:
            for name, array in values.items():
                with suppress(ValueError, RuntimeError):  # a read-only or a broadcast tensor
                    self._scope.put({name: array})

        def differs(result: Any) -> bool:
            return not any(map(_same, outputs.arrays, self.outputs(result).arrays))

        tensors = {name: self._scope.names[name] for name in originals}
        unread = self.call(self._run)[1]  # MegEngine keeps the values that it was once asked for
        put({name: (array == 0).astype(array.dtype) for name, array in originals.items()})
        follows = differs(unread)
        put(originals)
        self._scope.names |= tensors
        if follows:
            return not differs(self.call(self._run)[1])  # or else it is merely random
        return any(unread is tensor for tensor in tensors.values())

    def outputs(self, result: Any) -> Outputs:
        """Code such as `x.sort()` returns nothing, and its outputs are the inputs it changes."""
        scope, reader = self._scope, self._reader
        found = list(leaves([scope.names[x] for x in self._changed] if result is None else result))
        arrays = list(map(reader.array, found))
        unread = [type(x).__name__ for x, array in zip(found, arrays, strict=True) if array is None]
        if unread or not found:
            why = f"xbench cannot read a {unread[0]}" if unread else "it has no result"
            return Outputs([], [], [], unchecked=why)
        rounding = scope.dtypes + ["float16"] * bool(self.backend.in_effect().get("tf32"))
        unused = scope.unused()
        return Outputs(
            [array for array in arrays if array is not None],
            list(map(reader.dtype, found)),
            rounding + [reader.dtype(x) for name, x in scope.made_by_setup() if name not in unused],
            input_elements=sum(each.spec.size for each in scope.inputs),
        )


def _same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and one.tobytes() == other.tobytes()
