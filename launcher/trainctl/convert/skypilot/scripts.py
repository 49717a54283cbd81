"""Rewrites a task's `setup` and `run`, so that they find on trainctl's nodes what they expect from SkyPilot's."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from trainctl.convert import paths
from trainctl.convert.draft import Draft, script
from trainctl.records.placeholders import assigns

WORKDIR = "~/sky_workdir"
MAX_FILES_SEARCHED = 2000

_RENAMED = {
    "SKYPILOT_NODE_RANK": "NODE_RANK",
    "SKYPILOT_NUM_NODES": "NUM_NODES",
    "SKYPILOT_NUM_GPUS_PER_NODE": "NUM_GPU_PER_NODE",
    "SKYPILOT_SETUP_NUM_GPUS_PER_NODE": "NUM_GPU_PER_NODE",
    "SKYPILOT_TASK_ID": "TRAINCTL_RUN_ID",
    "SKYPILOT_TASK_IDS": "TRAINCTL_RUN_ID",
    "SKYPILOT_CLUSTER_NAME": "TRAINCTL_RUN_ID",
    "SKYPILOT_NODE_IPS": "NODE_IP_LINES",
}
_COMMON = ("SKYPILOT_NODE_RANK", "SKYPILOT_NUM_NODES", "SKYPILOT_NUM_GPUS_PER_NODE", "SKYPILOT_NODE_IPS")
_NODE_IP_LINES = "export NODE_IP_LINES=$(printf '%s\\n' $TRAINCTL_NODE_IPS)"
_ONLY_IN_RUN = ("SKYPILOT_NODE_RANK", "SKYPILOT_NODE_IPS")
_ON_ONE_NODE = {"SKYPILOT_SETUP_NODE_RANK": "0", "SKYPILOT_SETUP_NODE_IPS": "127.0.0.1"}
_OF_ONE_JOB = {"SKYPILOT_JOB_RANK": "0", "SKYPILOT_NUM_JOBS": "1"}

_INSTALL_CONDA = """\
if ! command -v conda >/dev/null; then
  curl -fsSL -o "$TRAINCTL_SCRATCH_DIR/miniforge.sh" \\
    "https://github.com/conda-forge/miniforge/releases/latest/download/Miniforge3-$(uname)-$(uname -m).sh" || exit
  bash "$TRAINCTL_SCRATCH_DIR/miniforge.sh" -b -u -p "$TRAINCTL_SCRATCH_DIR/conda" || exit
fi"""
_LOAD_CONDA = """\
export CONDA_ALWAYS_YES=true CONDA_ROOT=$(PATH=$PATH:$TRAINCTL_SCRATCH_DIR/conda/bin conda info --base)
set -a; . "$CONDA_ROOT/etc/profile.d/conda.sh"; set +a"""
_SUDO = 'command -v sudo >/dev/null || sudo() { [ "$1" != -E ] || shift; env "$@"; }'


class Scripts:
    def __init__(self, draft: Draft, setup: str, run: str) -> None:
        self._draft = draft
        self.setup, self.run = setup, run
        self.preparation: list[str] = []
        """These lines come before the task's own `setup`."""
        self._prelude: list[str] = []
        """These lines come before each of the two scripts."""

    @property
    def _code(self) -> str:
        return paths.without_comments(self.setup) + "\n" + paths.without_comments(self.run)

    @property
    def _env(self) -> dict[str, str]:
        env: dict[str, str] = self._draft.spec.get("env", {})
        return env

    def with_values_filled_in(self) -> str:
        text = re.sub(r"\$\{?(\w+)\}?", lambda match: self._env.get(match[1], match[0]), self._code)
        return script(text, *(f"{name}={value}" for name, value in self._env.items()))

    def redirect(self, path: str, variable: str, below: str) -> None:
        """Moves a folder. On a cloud's node the old path becomes a link, for the files that name it."""
        target = f'"${variable}"{below}'
        if below:
            self._prelude.append(f"mkdir -p {target}")
        if not path.startswith(("/", "~")):
            link = shlex.quote(path)
            self.preparation.append(f'mkdir -p "$(dirname {link})" && ln -sn {target} {link} || exit')
            return
        self._move(path, variable, below)
        link, sudo = (f"~/{shlex.quote(path[2:])}", "") if path[0] == "~" else (shlex.quote(path), "$(type -P sudo) ")
        commands = f"{sudo}ln -sn {target} {link}"
        if os.path.dirname(path) not in ("/", "~"):
            commands = f'{{ {sudo}mkdir -p "$(dirname {link})"; {commands}; }}'
        self.preparation.append(f'[ "$TRAINCTL_CLOUD" = local ] || {commands}')

    def _move(self, path: str, variable: str, below: str = "") -> bool:
        """Replaces the path in the scripts and in the variables. Says whether any of them had it."""
        before = (self.setup, self.run, len(self._env))
        self.setup, self.run = (paths.moved(text, path, variable, below) for text in (self.setup, self.run))
        for name, value in list(self._env.items()):
            if re.search(paths.pattern_of(path), value):
                word = paths.moved(shlex.quote(self._env.pop(name)), path, variable, below)
                self._draft.exports.append(f"export {name}={word}")
        if paths.mentions(self._code, path):
            self._draft.note(path, f"a quoted here-document names this, which is now ${variable}{below}. Check it.")
        return before != (self.setup, self.run, len(self._env))

    def finish(self) -> None:
        """Puts both scripts into the spec."""
        draft = self._draft
        self._note_what_is_missing()
        if self._move(WORKDIR, "WORKDIR_ROOT"):
            self._prelude.append("export WORKDIR_ROOT=$PWD")
        self._provide_programs()
        if self._move("~/.bashrc", "TRAINCTL_SCRATCH_DIR", "/bashrc"):  # it is how `setup` passes variables to `run`
            self._prelude.append('touch "$TRAINCTL_SCRATCH_DIR/bashrc"; . "$TRAINCTL_SCRATCH_DIR/bashrc"')
        in_files = self._variables_in_files()
        first = []
        if re.search(r"torchrun|torch\.distributed\.(run|launch)", self.run):
            first.append("unset ${!PET_@}  # torchrun would take its defaults from these")
        draft.put("run", self._whole(first, self._with_variables(self.run, in_files, is_run=True)))
        if self.setup.strip():
            draft.put("setup", self._whole(self.preparation, self._with_variables(self.setup, set(), is_run=False)))
        else:
            draft.put("setup", script(*self.preparation))

    def _whole(self, preparation: list[str], body: str) -> str:
        text = script(*preparation, *self._prelude, body)
        is_one_command = not re.search(r"[\n;|]", text.replace("\\\n", "").strip())
        return (
            text if is_one_command else script("set +e  # as on SkyPilot, only the last command's result counts", text)
        )

    def _provide_programs(self) -> None:
        code, has_container = self._code, "container" in self._draft.spec
        if has_container and re.search(r"\bsudo\s", code):
            self._prelude.append(_SUDO)
        if has_container and re.search(r"\buvx?\s", code):
            self.preparation.append("command -v uv >/dev/null || python3 -m pip install -q uv")
        installs_conda = re.search(r"(Miniconda3|Miniforge3|Anaconda3)-", code)
        if re.search(r"(?<![\w.-])conda(\s+[a-z-]|3/)|/miniconda3\b", code) and not installs_conda:
            self.preparation.append(_INSTALL_CONDA)
            self._prelude.append(_LOAD_CONDA if has_container else f"{_LOAD_CONDA}; conda activate base")
            self._move("~/miniconda3", "CONDA_ROOT")
            text = "each node installs Miniforge, whose channel is conda-forge. 'boot_image.conda' is faster."
            self._draft.note("conda", text)
        elif not has_container and re.search(r"\bpip3? install", code) and not re.search(r"uv (venv|sync)", code):
            text = "SkyPilot's is usually 3.10, and trainctl's is newer. 'boot_image.python' chooses the version."
            self._draft.note("python", text)

    def _note_what_is_missing(self) -> None:
        if missing := re.search(r"sky_templates\S*|\bsky (launch|exec|jobs|down|stop)\b", self._code):
            self._draft.note(missing[0], "this belongs to SkyPilot, and is not on trainctl's nodes. Replace it.")
        if re.search(r"(?m)^\s*(sudo )?docker\s", self._code):
            self._draft.note("docker", "the job cannot start containers itself. Name the image in 'container'.")

    def _with_variables(self, text: str, in_files: set[str], is_run: bool) -> str:
        """Renames SkyPilot's variables. One is exported under its old name if renaming would not reach every use."""
        exports, constants, needs_lines = [], self._constants(), False
        defined = {*self._env, *self._draft.spec.get("secrets", ())}
        exported = script(*self._draft.exports)
        for old in sorted({*re.findall(r"\bSKYPILOT_\w+", paths.without_comments(text)), *in_files} - defined):
            if old in _ONLY_IN_RUN and not is_run:  # SkyPilot does not set these in `setup` either
                continue
            if old in constants:
                exports.append(f"export {old}={constants[old]}")
            elif new := _RENAMED.get(old):
                needs_lines |= new == "NODE_IP_LINES"
                if not (assigns(text, new) or assigns(text, old) or assigns(exported, new)):
                    text = re.sub(rf"(\$\{{?){old}\b", rf"\g<1>{new}", text)
                if old in in_files or re.search(rf"\b{old}\b", paths.without_comments(text)):
                    exports.append(f'export {old}="${new}"')
            elif not assigns(text, old):
                self._draft.note(old, "trainctl has nothing like this variable, so it is unset. Change what reads it.")
        return script(_NODE_IP_LINES if needs_lines else "", *exports, exported, text)

    def _constants(self) -> dict[str, str]:
        resources, constants = self._draft.spec["resources"], dict(_OF_ONE_JOB)
        if "nodes" not in resources:
            constants |= _ON_ONE_NODE
        if "gpus" not in resources:  # trainctl's variable then counts processes
            constants |= {old: "0" for old, new in _RENAMED.items() if new == "NUM_GPU_PER_NODE"}
        return constants

    def _variables_in_files(self) -> set[str]:
        """Returns those of SkyPilot's variables that uploaded scripts read. If it cannot tell, it returns the usual."""
        spec = self._draft.spec
        sources = [spec.get("workdir"), *(each["url"] for each in spec.get("inputs", {}).values())]
        roots = [Path(os.path.expanduser(source)) for source in sources if source and "://" not in source]
        files = list(itertools.islice(itertools.chain(*map(_scripts_in, roots)), MAX_FILES_SEARCHED))
        is_cloned = re.search(r"\bgit (clone|fetch)", script(self._code, *self.preparation))
        if is_cloned or len(files) == MAX_FILES_SEARCHED or not all(map(os.path.exists, roots)):
            return set(_COMMON)
        names = {name.decode() for file in files for name in re.findall(rb"\bSKYPILOT_\w+", file.read_bytes())}
        return names & {*_RENAMED, *self._constants()}


def _scripts_in(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root) if os.path.isdir(root) else [(str(root.parent), [], [root.name])]:
        subfolders[:] = [name for name in subfolders if not re.match(r"\.|site-packages|node_modules", name)]
        files = (Path(folder, name) for name in names if name.endswith((".py", ".sh", ".bash")))
        yield from (file for file in files if file.is_file() and os.access(file, os.R_OK))
