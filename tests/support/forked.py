"""Runs a command in a fork of a Python that has trainctl imported. Most of a short command's time goes into imports."""

import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def starts_alike(env):
    """A fork cannot honour the variables that Python reads as it starts."""
    names = {name for name in (*env, *os.environ) if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}
    return all(env.get(name) == os.environ.get(name) for name in names)


def _main(arguments, cwd, env, folder):
    from trainctl.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["trainctl", *arguments]
    main()


class Fork:
    def __init__(self, arguments, cwd, env):
        self._folder = tempfile.TemporaryDirectory()
        self._process = _CONTEXT.Process(target=_main, args=(arguments, cwd, env, self._folder.name))
        self._process.start()

    def kill(self):
        """Returns when the process has died. Any thread may call this."""
        self._process.kill()
        multiprocessing.connection.wait([self._process.sentinel])

    def finish(self, patience):
        """Returns the exit code, stdout and stderr. The code is None if the command did not end."""
        with self._folder as folder:
            try:
                self._process.join(patience)
                return self._process.exitcode, *(Path(folder, name).read_bytes().decode() for name in ("out", "err"))
            finally:
                self._process.kill()
                self._process.join()
