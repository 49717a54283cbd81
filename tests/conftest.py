import contextlib
import fcntl
import functools
import os
import pickle
import runpy
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.simcloud import software as images
from tests.simcloud.azure.azurite import Azurite
from tests.simcloud.azure.cloud import Azure
from tests.simcloud.gcp.cloud import Gcp
from tests.support.local import Local
from tests.support.network import STARTUP, Guard, one_authority
from tests.support.result import Result
from tests.support.user import REPOSITORY, TOOLS, User
from trainctl.cli.main import main

WHEELS = TOOLS / "wheels"
NEED_TOOLS = {"software", "azurite", "page", "podman", "s3"}
"""Fixtures that need what `make tools` installs."""
NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
"""By default, the idle threads of PyTorch and NumPy spin, on cores that other tests need."""

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
runpy.run_path(str(STARTUP))
os.environ.update(NO_SPINNING)
# Started in a shell's background, this process and so its children would ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="rewrite the recorded files instead of comparing")
    parser.addoption("--schedules", type=int, default=400, help="how many schedules of faults to simulate")
    parser.addoption("--scripts", type=int, default=100, help="how many generated scripts to interrupt")
    parser.addoption("--kills", type=int, default=3, help="how many random kills the chaos test makes")
    parser.addoption("--every-kill", action="store_true", help="kill the launcher at every request, not a sample")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if NEED_TOOLS.intersection(item.fixturenames) and not any(map(item.get_closest_marker, ("boot", "frameworks"))):
            item.add_marker(pytest.mark.long)
    items.sort(key=lambda item: not item.get_closest_marker("first"))


@pytest.fixture(scope="session")
def guard(tmp_path_factory):
    return Guard(tmp_path_factory.mktemp("guard"))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """The same folder for all of xdist's workers, and a new one for each run of pytest."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        return tmp_path_factory.getbasetemp().parent
    return tmp_path_factory.getbasetemp()


@pytest.fixture(scope="session")
def startup_env(guard, shared_folder, tmp_path_factory):
    """The settings of `STARTUP`, for this machine and for simulated VMs."""
    (bytecode := shared_folder / "bytecode").mkdir(exist_ok=True)
    return guard.env | {"TESTS_BYTECODE": str(bytecode)} | one_authority(tmp_path_factory.mktemp("authorities"))


@pytest.fixture(scope="session", autouse=True)
def environment(startup_env, tmp_path_factory):
    """All that the tests' processes inherit. None of the developer's accounts or settings is in it."""
    home = tmp_path_factory.mktemp("home")
    path = [Path(sys.executable).parent, *os.get_exec_path(), REPOSITORY / ".tools/pulumi/bin"]
    env = startup_env | {
        **NO_SPINNING,
        "PATH": os.pathsep.join(map(str, path)),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(STARTUP.parent),
        "CUDA_VISIBLE_DEVICES": "",
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "dev",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "GIT_CONFIG_NOSYSTEM": "1",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "GOGC": "400",  # Pulumi's engine starts thousands of times, and spends less on garbage with this
        **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
            patch.delenv(name)
        for name, value in env.items():
            patch.setenv(name, value)
        yield env


@pytest.fixture(autouse=True)
def _only_loopback(guard):
    yield
    assert guard.take_breaches() == []


@pytest.fixture(scope="session")
def software(startup_env, environment, tmp_path_factory):
    assert WHEELS.is_dir(), "The wheels are missing. Run 'make tools'."
    assert shutil.which("pulumi"), "Pulumi's engine is missing. Run 'make tools'."
    env = startup_env | {"SIMCLOUD_GCSFUSE": str(TOOLS / "fuse/bin/gcsfuse")}
    return images.install(tmp_path_factory.mktemp("image"), WHEELS, STARTUP, env)


@pytest.fixture(scope="session")
def workers_azurite(environment):
    with contextlib.closing(Azurite(TOOLS / "azurite/node_modules/.bin/azurite-blob", environment)) as started:
        yield started


@pytest.fixture
def azurite(workers_azurite):
    workers_azurite.restart_if_old()
    return workers_azurite


@contextlib.contextmanager
def _judged(cloud):
    with contextlib.closing(cloud):
        try:
            yield cloud
        finally:
            print(cloud.consoles())  # pytest shows it if the test has failed
    assert not cloud.complaints, "\n".join(cloud.complaints)


@pytest.fixture
def make_cloud(request, tmp_path, environment, shared_folder):
    def make(name, with_workspace=True):
        if name == "local":
            return clouds.enter_context(_judged(Local(tmp_path)))
        (folder := tmp_path / name).mkdir()
        kind, *needs = {"gcp": (Gcp, "software"), "azure": (Azure, "software", "azurite")}[name]
        start = functools.partial(kind, folder, *map(request.getfixturevalue, needs))
        if not with_workspace:
            return clouds.enter_context(_judged(start()))
        # The first test to come makes the workspace and the default image. All others start from its snapshot.
        snapshot = shared_folder / f"{name}.snapshot"
        with snapshot.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not snapshot.exists():
                cloud = clouds.enter_context(_judged(start()))
                (admin := User(folder, environment, cloud, "admin")).spec("true")
                admin.run("image", "bake", "--yes")
                snapshot.write_bytes(pickle.dumps(cloud.snapshot()))
                cloud.events.lines.clear()
                return cloud
        return clouds.enter_context(_judged(start(pickle.loads(snapshot.read_bytes()))))

    with contextlib.ExitStack() as clouds:
        yield make


@pytest.fixture
def cloud(request, make_cloud):
    """Local, unless the test is marked with one of `tests.support.clouds`."""
    return make_cloud(*getattr(request, "param", ("local",)))


@pytest.fixture
def make_user(cloud, tmp_path, environment):
    users = []

    def make(name):
        users.append(User(tmp_path, environment, cloud, name))
        return users[-1]

    yield make
    for started in (started for user in users for started in user.started):
        started.kill()


@pytest.fixture
def user(make_user):
    return make_user("alice")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder. For those that launch nothing."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TRAINCTL_HOME", str(tmp_path / "home"))

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["trainctl", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        result = Result(exit.value.code, *capsys.readouterr())
        assert code in (None, result.code), result
        return result

    return run


@pytest.fixture
def recorded(request):
    def compare(path, text):
        if request.config.getoption("--record"):
            (REPOSITORY / path).write_text(text)
        assert text == (REPOSITORY / path).read_text(), f"If {path} should change, run 'make record'."

    return compare
