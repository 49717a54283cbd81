"""From the last rank's exit to the delete call, with a cloud's timings and the tests' fixtures."""

import os
import time
from pathlib import Path
from typing import Any

import pytest

FIGURES = Path(os.environ.get("PYTEST_FIGURES", "."))


@pytest.mark.parametrize("cloud", [("gcp",), ("azure",)], indirect=True)
def test_measure(user: Any, cloud: Any, tmp_path: Path) -> None:
    (user.folder / "trainctl.workspace.yaml").unlink()
    deleted: list[float] = []
    cloud.events.on("node DELETE .*(instanceGroupManagers|resourceGroups)/", lambda: deleted.append(time.time()))
    user.spec(f"sleep $((15 + 2 * NODE_RANK)); echo $EPOCHREALTIME >> {tmp_path}/exits", nodes=2)
    user.up("--detach")
    while not deleted:
        time.sleep(0.2)
    with (FIGURES / "seconds").open("a") as file:
        print(deleted[0] - max(map(float, (tmp_path / "exits").read_text().split())), file=file)
