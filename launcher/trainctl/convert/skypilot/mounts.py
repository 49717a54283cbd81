"""A task's `file_mounts`. What the job reads becomes an input, and what it writes goes to trainctl's own folders."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from trainctl.convert import paths
from trainctl.convert.draft import Draft
from trainctl.convert.fields import Fields
from trainctl.convert.skypilot.scripts import WORKDIR, Scripts

_CREDENTIALS = re.compile(
    r"(^|/)(\.(ssh|aws|azure|kaggle|kube|docker|netrc|git-credentials|env)|\.config/gcloud|huggingface/token)(/|$)"
)
_AZURE_BLOB = re.compile(r"https://(\w+)\.blob\.core\.windows\.net/")
_SCHEMES_OF_STORES = {"gcs": "gs", "s3": "s3"}


@dataclass(frozen=True)
class _Mount:
    field: str
    path: str
    sources: list[str]
    is_list: bool
    """Each of the sources then lies below `path`, under its own name."""
    bucket: str
    """This is the address or the name of the bucket that SkyPilot makes, if it does."""
    is_mounted: bool


def convert(task: Fields, file_mounts: dict[str, Any], draft: Draft, scripts: Scripts) -> None:
    written, text = [], scripts.with_values_filled_in()
    for mount in (_read(task, path, value) for path, value in file_mounts.items()):
        is_bucket = all("://" in source or "$" in source for source in mount.sources)
        if "$" in mount.path:
            draft.note(mount.field, "this path has a variable with no value, so the mount is left out.")
        elif mount.is_mounted and is_bucket and (not mount.sources or paths.is_written(mount.path, text)):
            written.append(mount)
        else:
            _add_inputs(mount, draft)
    # A spot job must save its checkpoints somewhere. A bucket of the user's own, however, should still get its files.
    is_only_place = draft.spec["resources"].get("spot") and len(written) == 1 and not written[0].sources
    checkpoints = [mount for mount in written if paths.names_checkpoints(mount.path) or is_only_place]
    _keep(checkpoints, "TRAINCTL_CHECKPOINT_DIR", draft, scripts)
    _keep([mount for mount in written if mount not in checkpoints], "TRAINCTL_OUTPUT_DIR", draft, scripts)


def _read(task: Fields, path: str, value: object) -> _Mount:
    name, path = f"file_mounts.{path}", path.rstrip("/")
    path = re.sub(rf"^{WORKDIR}/|^\./", "", path)
    if not isinstance(value, dict):
        return _Mount(name, path, [str(value)] if value else [], False, "", is_mounted=False)
    storage = task.inner(value, name)
    storage.skip("persistent")
    source, bucket, store = storage.take("source", []), storage.text("name"), storage.text("store").lower()
    if bucket and store in _SCHEMES_OF_STORES:
        bucket = f"{_SCHEMES_OF_STORES[store]}://{bucket}"
    sources = [_AZURE_BLOB.sub(r"az://\1/", str(each)) for each in (source if isinstance(source, list) else [source])]
    is_mounted = storage.text("mode", "MOUNT").upper() != "COPY"
    return _Mount(name, path, sources, isinstance(source, list), bucket, is_mounted)


def _add_inputs(mount: _Mount, draft: Draft) -> None:
    sources = mount.sources or ([mount.bucket] if "://" in mount.bucket else [])
    if not sources:
        draft.note(mount.field, "the bucket has no full address, so it is left out. Add it to 'inputs' by its URL.")
    for source in sources:
        path = str(PurePosixPath(mount.path, PurePosixPath(source).name)) if mount.is_list else mount.path
        if why := _why_no_input(source, path):
            draft.note(mount.field, f"{source} is left out, because {why}")
            continue
        scheme = source.partition("://")[0] if "://" in source else None
        in_place = mount.is_mounted and scheme == "gs"
        url = source if scheme else local_path(source, mount.field, draft)
        draft.add_input(PurePosixPath(path).name, url=url, path=path, mount=in_place)
        if mount.is_mounted:
            how = "mounted read-only" if in_place else "copied to each node"
            draft.note(mount.field, f"it is {how}. Anything that the job wrote there must go to $TRAINCTL_OUTPUT_DIR.")
        if scheme == "s3":
            draft.note(mount.field, "if it is private, list AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in 'secrets'.")


def _why_no_input(source: str, path: str) -> str | None:
    if "$" in source:
        return "it has a variable with no value. Add it to 'inputs' by its full address."
    if "://" in source and not source.startswith(("gs://", "az://", "s3://", "hf://", "https://", "http://")):
        return "trainctl knows such a store only as S3. Add it to 'inputs' with an s3:// 'url' and its 'endpoint'."
    if "://" not in source and _CREDENTIALS.search(source):
        return "it holds credentials, and your team can read inputs. Use 'secrets', and write the file in 'setup'."
    if path in ("", ".", "~", WORKDIR):
        return "an input cannot take the place of the workdir or the home. Add it to 'inputs' with another 'path'."
    return None


def local_path(typed: str, field: str, draft: Draft) -> str:
    """SkyPilot's paths start from wherever `sky` is run. That is usually here, beside the task, or above it."""
    if os.path.exists(os.path.expanduser(typed)) and (typed != "." or draft.folder.is_relative_to(Path.cwd())):
        if not typed.startswith(("/", "~")) and draft.folder != Path.cwd():
            draft.note(field, f"{typed} starts from the current folder, so save the spec here.")
        return typed
    for folder in (draft.folder, *draft.folder.parents):
        leads_back = len(Path(typed).parts) > 1 and draft.folder.is_relative_to(folder / Path(typed).parts[0])
        if (folder == draft.folder or leads_back) and os.path.exists(folder / typed):
            draft.note(field, f"{typed} is taken to start from {folder}.")
            return os.path.normpath(folder / typed)
    draft.note(field, f"there is no {typed} here. Put it there or correct the spec, whose paths start from its folder.")
    return typed


def _keep(mounts: list[_Mount], variable: str, draft: Draft, scripts: Scripts) -> None:
    """Gives each bucket that the job writes to a place in the folder that `variable` names."""
    is_output = variable == "TRAINCTL_OUTPUT_DIR"
    for mount in mounts:
        below = "" if len(mounts) == 1 else "/" + re.sub(r"[^\w-]+", "-", mount.path, flags=re.ASCII).strip("-")
        scripts.redirect(mount.path, variable, below)
        bucket = (mount.sources or [mount.bucket])[0]
        fetch = "trainctl download" if is_output else "trainctl download --checkpoint"
        text = f"the job seems to write here, so this is now ${variable}{below}, which '{fetch}' fetches."
        text += " It starts empty, and each node has its own."
        if is_output and not below and mount.sources and re.fullmatch(r"(gs|az|s3)://[^$]+", bucket):
            draft.put("copy_outputs_to", bucket)
            text += f" Its files are copied to {bucket} too."
        elif bucket:
            text += f" Nothing is written to the bucket {bucket}."
        draft.note(mount.field, f"{text} If the job reads the bucket's present files, add it to 'inputs'.")
