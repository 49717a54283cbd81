"""`cloud: local`, seen from outside in the way that a simulated cloud can be."""

import contextlib

import psutil

from tests.simcloud.machine import kill_marked, unmount_all
from tests.support.folders import contents, list_files
from trainctl.system.folders import matching

MARKER = "TRAINCTL_GROUP"


class Local:
    name = "local"

    def __init__(self, folder):
        self.folder = folder
        self.env = {}
        self.complaints = []

    def billing(self):
        """The processes of this test's runs."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).environ().get(MARKER, "").startswith(f"{self.folder}/"):
                    found.append(process)
        return found

    def agents(self):
        """In the order of their VMs' names."""
        found = {}
        for process in self.billing():
            with contextlib.suppress(psutil.Error):
                if "trainctl.agent.main" in " ".join(process.cmdline()):
                    found[process.cwd()] = process
        return [found[name] for name in sorted(found)]

    def of_runs(self):
        return list(self.folder.glob("*/local/*"))

    def kinds(self):
        return list(self.folder.glob("*/bucket/*"))

    def locks(self):
        return [path for claims in self.folder.glob("*/bucket/claims") for path in list_files(claims)]

    def consoles(self):
        """A run's supervisor deletes these after the run has ended, and `wait` does not wait for that."""
        logs = contents(matching(self.folder, "*/local/*/*.log"))
        return b"\n".join(logs.values()).decode(errors="replace")

    def close(self):
        kill_marked(MARKER, f"{self.folder}/")
        unmount_all(self.folder)
