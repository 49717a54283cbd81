"""What a node does to have the job's Python environment, beside booting its image."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dependencies:
    """What `boot_image.python`, `.pip` and `.conda` ask for. It needs none of the files that it was read from."""

    python: str = ""
    """This is a version or a range of versions."""
    conda: str = ""
    """This is the text of an environment.yml, without its pip section."""
    requirements: str = ""
    """This and `constraints` are the texts of files for pip. They go into the image."""
    constraints: str = ""
    is_locked: bool = False
    """Whether the requirements list every package, so that no dependency is to be added."""
    on_node: str = ""
    """Each node installs these requirements itself, because they need the workdir or the job's variables."""
    paths: tuple[str, ...] = ()
    """`on_node` needs these files and folders of the workdir."""
    problems: tuple[str, ...] = ()
    """These keep the environment from being built. Only a run that sets it aside can have any."""


@dataclass(frozen=True)
class LocalBuild:
    """How to build the environment on the caller's machine, where there is no image."""

    folder: str
    """It is built here once, and later runs reuse it."""
    files: dict[str, str]
    """These are the script and the files that it reads, by name."""
    script: str


@dataclass(frozen=True)
class Environment:
    """Two of these are equal if they install the same."""

    dependencies: Dependencies = Dependencies()
    local: LocalBuild | None = None
    is_set_aside: bool = False
    """The run is on `local`, and uses the caller's own packages."""
    ignored: tuple[str, ...] = field(default=(), compare=False)
    """These entries of the workdir were not uploaded, because an ignore rule names them. A folder ends in a slash."""
