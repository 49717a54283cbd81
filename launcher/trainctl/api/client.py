"""The entry point of the API."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from trainctl.api.admin import Images, Workspace
from trainctl.api.context import (
    AnyPath,
    Context,
    Duration,
    PrintedProgress,
    Settings,
    SpecSource,
    as_list,
    asking,
    seconds,
    to_path,
)
from trainctl.api.models import Models
from trainctl.api.results import Listing, Result, RunPreview, RunStatus
from trainctl.api.run import AnyRun, Run, destroy, name_of
from trainctl.errors import UsageError
from trainctl.system.progress import Progress

if TYPE_CHECKING:
    from trainctl.launch.preview import Preview


class Client:
    """Launches and finds runs. Making one contacts nothing.

    `workspace` and `cloud` work like --workspace and --cloud. `progress` is told of each step and warning; the default
    prints them to stderr. `confirm` gets each question that the command line would ask, and refuses by returning
    False or by raising.
    """

    def __init__(
        self,
        workspace: AnyPath | None = None,
        *,
        cloud: str | None = None,
        progress: Progress | None = None,
        confirm: Callable[[str], bool | None] | None = None,
        _review: Callable[["Preview"], None] = lambda preview: None,
    ) -> None:
        if not isinstance(progress, Progress | None):
            raise UsageError(f"progress: expected Progress() or an instance of a subclass, and this is {progress!r}.")
        path = None if workspace is None else to_path(workspace).absolute()
        self._context = Context(path, cloud, progress or PrintedProgress(), asking(confirm), _review)
        self.models: Models = Models(self._context)
        self.images: Images = Images(self._context)
        self.workspace: Workspace = Workspace(self._context)

    def validate(self, spec: SpecSource, *, set: Settings = None, cloud: str | None = None) -> Result:
        """Raises every fault of the spec at once, or returns the spec with its defaults filled in."""
        from trainctl.launch.check import check

        plan, _ = check(self._context.load(spec, set, cloud), self._context.progress)
        return Result.of(plan.resolved_spec())

    def convert(self, file: AnyPath) -> Result:
        """Turns another launcher's file into a `spec`. `notes` names what differs, or could not be carried over."""
        from trainctl.convert.conversion import convert_file

        return Result.of(convert_file(to_path(file)))

    def preview(
        self, spec: SpecSource, *, set: Settings = None, cloud: str | None = None, live: bool = False
    ) -> RunPreview:
        """Says what a run would create, be allowed to do and cost. It needs no account unless it is `live`."""
        from trainctl.launch.inputs import measure_inputs
        from trainctl.launch.prepare import prepare
        from trainctl.launch.preview import preview

        context = self._context
        prepared = prepare(context.load(spec, set, cloud), context.progress, live_prices=live)
        asking = context.progress if live else None
        shown = preview(prepared, asking, measure_inputs(prepared, asking) if prepared.plan.recipe else None)
        context.review(shown)
        return RunPreview.of(shown.as_json())

    def launch(
        self,
        spec: SpecSource,
        *,
        set: Settings = None,
        cloud: str | None = None,
        queue: bool = False,
        expect_plan: str | None = None,
        resume_from: AnyRun | None = None,
        from_checkpoint: int | None = None,
        on: AnyRun | None = None,
        after: AnyRun | None = None,
        args: Sequence[str] = (),
    ) -> Run:
        """Returns once the run needs this process no more, like `trainctl up --detach`.

        It goes on the nodes that the run `on` has kept, or waits until the run `after` has succeeded. Unless a cloud
        is named, it is that run's. `args` are passed to the spec's `run`.
        """
        from trainctl.launch.arguments import with_arguments
        from trainctl.launch.up import Launcher

        context, loaded = self._context, self._context.load(spec, set, cloud)
        finder = functools.partial(context.finder, every_cloud=True)
        if on is not None and after is not None:
            raise UsageError("--on starts a run now, and --after later. Give one of the two.")
        holder, earlier = (None if run is None else finder().find(name_of(run)) for run in (on, after))
        if (
            (other := holder or earlier)
            and "cloud" not in loaded.spec.model_fields_set
            and other.job.cloud != loaded.spec.cloud
        ):
            loaded = context.load(spec, set, other.job.cloud)
        launcher = Launcher(context.progress, context.review, context.confirm, queue, expect_plan, holder, earlier)
        source = None if resume_from is None else name_of(resume_from)
        loaded = with_arguments(loaded, list(map(str, as_list(args))), context.progress)
        launched = launcher.up(loaded, finder, source, from_checkpoint)
        return Run(context, launched.job.id, launched, is_own_launch=True)

    def resume(
        self,
        run: AnyRun | None = None,
        *,
        set: Settings = None,
        cloud: str | None = None,
        queue: bool = False,
        from_checkpoint: int | None = None,
    ) -> Run:
        """Launches a new run from an ended run's spec, code and checkpoint. `cloud` says where the new run goes."""
        from trainctl.launch.up import Launcher

        context = self._context
        earlier = context.finder(every_cloud=True).find(None if run is None else name_of(run))
        launcher = Launcher(context.progress, context.review, context.confirm, queue)
        launched = launcher.resume(earlier, context.overrides(set, cloud), context.workspace, from_checkpoint)
        return Run(context, launched.job.id, launched, is_own_launch=True)

    def export(
        self,
        spec: SpecSource,
        to: str,
        into: AnyPath,
        *,
        set: Settings = None,
        cloud: str | None = None,
        existing_workspace: bool = False,
        baked: bool = False,
    ) -> Result:
        """Writes a 'pulumi' or 'terraform' project that starts the run when it is applied."""
        from trainctl.launch.export import export
        from trainctl.launch.prepare import prepare

        context, folder = self._context, to_path(into)
        with tempfile.TemporaryFile() as archive:
            prepared = prepare(context.load(spec, set, cloud), context.progress, archive)
            project = export(prepared, archive, to, folder, baked, existing_workspace)
        for warning in project.warnings:
            context.progress.warn(warning)
        return Result(folder=str(folder), files=sorted(project.files), warnings=project.warnings)

    def get(self, name: AnyRun | None = None) -> Run:
        """Finds a run or a trial by its id, its name or a unique prefix. The default is this folder's newest run."""
        run = self._context.finder().find(None if name is None else name_of(name))
        return Run(self._context, run.job.id, run)

    def statuses(
        self, *, everyone: bool = False, owner: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Listing[RunStatus]:
        """Returns the status of each of your runs, the newest first, like `trainctl ls`."""
        from trainctl.reports.index import all_summaries

        finder, wanted = self._context.finder(), {key: str(value) for key, value in (labels or {}).items()}
        summaries = all_summaries(finder, everyone or owner is not None)
        chosen = (run for run in summaries if owner in (None, run["owner"]) and wanted.items() <= run["labels"].items())
        return Listing(map(RunStatus.of, chosen), finder.failures)

    def runs(
        self, *, everyone: bool = False, owner: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Listing[Run]:
        """Returns your runs, the newest first."""
        statuses = self.statuses(everyone=everyone, owner=owner, labels=labels)
        return Listing((Run(self._context, status.id) for status in statuses), statuses.errors)

    def destroy(self, run: AnyRun | None = None, *, purge: bool = False) -> RunStatus | None:
        """Stops a run and removes what it made, even if its records are damaged. Returns None if there is no run."""
        return destroy(self._context, None if run is None else name_of(run), purge)

    def gc(self, *, everyone: bool = False, dry_run: bool = False) -> Listing[Result]:
        """Removes what ended runs left, and lists it."""
        from trainctl.cleanup.gc import collect

        finder = self._context.finder()
        leftovers = collect(finder, everyone, dry_run)
        return Listing((Result(dataclasses.asdict(left), removed=not dry_run) for left in leftovers), finder.failures)

    def compare(self, runs: Sequence[AnyRun]) -> Result:
        from trainctl.reports.compare import compare

        finder = self._context.finder()
        return Result.of(compare([finder.find(name_of(run)) for run in as_list(runs)]))

    def team(self, *, since: Duration | None = None) -> Result:
        """Says who holds the team's GPUs and what its runs have cost. `errors` lists what could not be read."""
        from trainctl.reports.team import team

        finder = self._context.finder()
        report = Result.of(team(finder, None if since is None else seconds("--since", since)))
        return Result(report, errors=list(map(str, finder.failures)))

    def gpus(self, kind: str | None = None, *, refresh: bool = False) -> list[Result]:
        """Lists machines with their prices in the workspace's region. `refresh` first reads those from the clouds."""
        from trainctl.launch.machines import gpu_machines
        from trainctl.spec.load import load_workspace

        context = self._context
        machines = gpu_machines(
            kind, context.cloud_name(), load_workspace(context.workspace), refresh, context.progress
        )
        return [Result.of(machine) for machine in machines]

    def doctor(self, spec: SpecSource | None = None, *, set: Settings = None) -> list[Result]:
        """Checks whether a launch would work. It changes nothing."""
        from trainctl.launch.check import check
        from trainctl.launch.doctor import examine

        if spec is None:
            plan, clouds = None, self._context.finder().current_clouds()
        else:
            plan, *clouds = check(self._context.load(spec, set), self._context.progress, live_prices=True)
        return [
            Result(cloud=cloud.name, **dataclasses.asdict(line), account=cloud.label)
            for cloud in clouds
            for line in examine(cloud, plan)
        ]

    def selftest(self, *, gpu: str | None = None, origin: str | None = None) -> Result:
        """Proves the lifecycle on the client's cloud, which costs money. `origin` is like `--from` of `ssh`."""
        from trainctl.selftest.command import selftest

        context = self._context
        report = selftest(context.finder(), context.workspace, gpu, origin, context.confirm)
        return Result(report, parts=list(map(Result, report["parts"])))
