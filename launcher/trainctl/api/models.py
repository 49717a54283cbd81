"""The model registry."""

from collections.abc import Mapping, Sequence

from trainctl.api.context import AnyPath, Context, as_list, to_path
from trainctl.api.results import Download, Listing, ModelVersion
from trainctl.api.run import AnyRun, name_of


class Models:
    """A `model` is NAME for its latest version, NAME@NUMBER, NAME@ALIAS, or a version that a method returned."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def register(
        self,
        run: AnyRun,
        path: str,
        name: str,
        *,
        aliases: str | Sequence[str] = (),
        metadata: Mapping[str, object] | None = None,
    ) -> ModelVersion:
        """Copies a file or folder of a run's outputs, or all of them for '.', into a new version."""
        from trainctl.registry.register import register

        source = self._context.finder(every_cloud=not isinstance(run, str)).find_results(name_of(run))
        texts = {str(key): str(value) for key, value in (metadata or {}).items()}
        return ModelVersion.of(register(source, path, name, texts, as_list(aliases), self._context.progress).as_json())

    def list(self, name: str | None = None) -> Listing[ModelVersion]:
        from trainctl.registry.models import all_models

        finder = self._context.finder()
        return Listing([ModelVersion.of(model.as_json()) for model in all_models(finder, name)], finder.failures)

    def get(self, model: ModelVersion | str) -> ModelVersion:
        from trainctl.registry.models import find_model

        return ModelVersion.of(find_model(self._context.finder(), _name_of(model)).as_json())

    def download(self, model: ModelVersion | str, into: AnyPath) -> Download:
        from trainctl.registry.models import find_model
        from trainctl.registry.register import files_of
        from trainctl.runs.download import fetch_files

        chosen = find_model(self._context.finder(), _name_of(model))
        downloaded = fetch_files(chosen.cloud.bucket, files_of(chosen), to_path(into), self._context.progress)
        return Download(vars(downloaded), name=chosen.version.name, version=chosen.version.number)

    def alias(self, model: ModelVersion | str, alias: str, *, remove: bool = False) -> ModelVersion:
        """Points an alias at a version, or takes it away."""
        from trainctl.registry.models import find_model
        from trainctl.registry.register import remove_alias, set_alias

        chosen = find_model(self._context.finder(), _name_of(model))
        return ModelVersion.of((remove_alias(chosen, alias) if remove else set_alias(chosen, alias)).as_json())


def _name_of(model: ModelVersion | str) -> str:
    return model if isinstance(model, str) else f"{model.name}@{model.version}"
