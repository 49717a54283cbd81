"""Runs a command in a fork of a Python that has trainctl imported. Most of a short command's time goes into imports."""

import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
from pathlib import Path

from tests.support import waiting
from tests.support.result import Result

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def starts_alike(env):
    """A fork cannot honour the variables that Python reads as it starts."""
    names = {name for name in (*env, *os.environ) if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}
    return all(env.get(name) == os.environ.get(name) for name in names)


def _main(arguments, cwd, env, files):
    from trainctl.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY), descriptor)
    sys.argv = ["trainctl", *arguments]
    main()


class Fork:
    def __init__(self, arguments, cwd, env):
        self._folder = tempfile.TemporaryDirectory()
        self._files = [Path(self._folder.name, name) for name in ("out", "err")]
        for file in self._files:
            file.touch()
        self._process = _CONTEXT.Process(target=_main, args=(arguments, cwd, env, self._files))
        self._process.start()

    def has_ended(self):
        return not self._process.is_alive()

    def printed(self):
        return [file.read_bytes().decode() for file in self._files]

    def kill(self):
        """Returns when the process has died. Any thread may call this."""
        if self._process:
            self._process.kill()
            multiprocessing.connection.wait([self._process.sentinel])

    def finish(self, code=0):
        with self._folder:
            try:
                self._process.join(2 * waiting.PATIENCE)
                return Result(self._process.exitcode, *self.printed()).expecting(code)
            finally:
                self._process.kill()
                self._process.join()
                self._process = None  # this closes its pipes
