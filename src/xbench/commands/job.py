"""A request after planning: what is to be timed, before any worker has been started for it."""

from dataclasses import dataclass, field

from xbench.plan.columns import Column
from xbench.plan.options import Options
from xbench.plan.plan import Group, Plan
from xbench.plan.request import Request
from xbench.plan.targets import Target
from xbench.prepare.models import PlannedModels
from xbench.protocol.work import Row
from xbench.results.privacy import Privacy


@dataclass(frozen=True)
class Job:
    request: Request
    options: Options  # the request's, over those of a suite
    columns: list[Column]
    plan: Plan
    gpu_plan: Plan | None = None  # replaces the plan if every target turns out to run on a GPU
    notices: list[str] = field(default_factory=list)  # about the input
    models: PlannedModels = field(default_factory=PlannedModels)
    only_group: int | None = None  # a step of --bisect times no other

    @property
    def targets(self) -> list[Target]:
        return list({column.target.label: column.target for column in self.columns}.values())

    @property
    def privacy(self) -> Privacy:
        return Privacy(target.env for target in self.targets)

    def groups(self) -> dict[int, Group]:
        """The groups of the plan that this job times, by their numbers."""
        if self.only_group is None:
            return self.plan.share(self.options.shard)
        return {self.only_group: self.plan.groups[self.only_group]}

    def rows(self) -> list[Row]:
        return [row for group in self.groups().values() for row in group]
