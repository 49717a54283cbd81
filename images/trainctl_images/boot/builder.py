"""Runs the recipe on the VM that will be captured, and reports how it goes.

The launcher stops the VM. One that stopped itself would escape its own time limit, and keep its disk.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from pathlib import Path

from .bucket import request

LOG_BYTES = 2**16
REPORT_EVERY = 5
# Each VM that is made from the image must provision itself afresh.
FORGET_THIS_VM = """
cloud-init status --wait >/dev/null || true
rm -r /etc/trainctl /etc/systemd/system/trainctl-builder.service /opt/trainctl/boot
cloud-init clean --logs --machine-id
if command -v waagent >/dev/null; then waagent -deprovision+user -force; fi
sync
"""


def main() -> None:
    config = json.loads(Path(sys.argv[1]).read_text())
    log = Path("/var/log/trainctl-recipe.log")
    log.parent.mkdir(parents=True, exist_ok=True)

    def report(exit_code: int | None) -> None:
        text = log.read_bytes()[-LOG_BYTES:].decode(errors="replace")
        request(config, config["report_key"], {"exit_code": exit_code, "log": text})

    def run(*command: str) -> int:
        with log.open("ab") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/")
        while True:
            try:
                return process.wait(REPORT_EVERY)
            except subprocess.TimeoutExpired:
                report(None)

    code = run("bash", config["recipe"])
    if code == 0 and shutil.disk_usage(log).free < 2**28:
        with log.open("a") as output:
            output.write("The recipe has filled the disk.\n")
        code = 1
    report(code or run("sh", "-ec", FORGET_THIS_VM))


if __name__ == "__main__":
    main()
