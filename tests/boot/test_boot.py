"""The rendered cloud-init under the real cloud-init and systemd. `make test-boot` runs this."""

import pytest

from tests.boot.qemu import QemuMachine
from tests.support import waiting
from tests.support.clouds import on, with_images

pytestmark = [pytest.mark.boot, pytest.mark.timeout(3600), on("gcp", with_workspace=False)]


@pytest.fixture(autouse=True)
def _emulated(user, cloud, monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE", 1500)
    with_images(cloud, machine=QemuMachine)
    slow = {"poll": "1s", "heartbeat": "5s", "ship_logs": "2s", "lost_after": "60s", "boot_patience": "15m"}
    user.workspace(slow | {"lease": "20m"})


def test_an_image_is_baked_and_its_node_runs_a_job_and_comes_back_after_a_reboot(user, cloud):
    script = """
        echo "attempt $TRAINCTL_ATTEMPT as $(id -un) under $(cat /proc/1/comm), with $(command -v python)"
        cat /proc/sys/kernel/random/boot_id >> boots
        if [ $TRAINCTL_ATTEMPT = 1 ]; then sudo systemctl reboot; sleep 1000; fi
        sort -u boots | wc -l; cat setups /opt/note
        if timeout 20 bash -c ': < /dev/tcp/10.0.2.2/'${GCE_METADATA_HOST#*:} 2>/dev/null; then echo a route; fi
    """
    user.spec(script, setup="echo set up >> setups", boot_image={"run": "echo baked >> /opt/note"})
    user.up("--detach")
    waiting.until(lambda: not cloud.billing())
    status = user.json("status")
    assert (status["state"], status["attempts"]) == ("succeeded", 2)
    assert user.logs()[-4:] == [
        "attempt 2 as trainctl under systemd, with /opt/trainctl/python/bin/python",
        *("2", "set up", "baked"),
    ]


def test_a_damaged_unit_is_found_out(user, cloud):
    def damaged(root, user_data, *rest):
        return QemuMachine(root, user_data.replace("User=trainctl", "User=nobody-made-me"), *rest)

    with_images(cloud, machine=damaged)
    user.spec("true", boot_image={"bake": False})
    user.up("--detach")
    console = cloud.compute.vms[0].machine.console
    waiting.until(lambda: b"status=217/USER" in console.read_bytes())
    assert not cloud.events.matching("node ")
