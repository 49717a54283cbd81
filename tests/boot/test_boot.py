"""The rendered cloud-init under the real cloud-init and systemd. `make test-boot` runs this."""

import hashlib
import random

import pytest

from tests.boot.qemu import NVME_MB, QemuMachine
from tests.support import waiting
from tests.support.clouds import on, share_bucket_with_nodes, with_images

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


def test_on_an_array_of_nvme_disks_a_job_reads_more_than_they_hold_before_and_after_a_preemption(user, cloud):
    parts = [random.Random(number).randbytes(8 * 2**20) for number in range(16)]
    user.run("workspace", "up", "--cloud", "gcp", "--yes")
    share_bucket_with_nodes(cloud, "team-data", {f"web/{number:02}": part for number, part in enumerate(parts)})
    script = """
        read -r device size free < <(df --block-size=1M --output=source,size,avail $TRAINCTL_SCRATCH_DIR | tail -1)
        echo "seen: $(grep -o 'raid0.*' /proc/mdstat | grep -o nvme | wc -l) $size $(cat /data/* | sha256sum)"
        touch $TRAINCTL_CHECKPOINT_DIR/room-is-left
        [ $TRAINCTL_ATTEMPT = 2 ] || sleep 10000
    """
    resources = {"machine": "n1-standard-4", "spot": True, "disk_type": "local-ssd", "disk": 750}
    inputs = {"web": {"url": "gs://team-data/web", "mount": True, "path": "/data"}}
    user.spec(script, resources=resources, inputs=inputs, zones="us-central1-a", boot_image={"bake": False})
    user.up("--detach")
    waiting.until(lambda: user.logs("--grep", "seen: ") or user.json("status", code=None)["reason"])
    cloud.compute.preempt(cloud.compute.vms[0], None)
    waiting.until(lambda: not cloud.billing())
    assert user.json("status")["state"] == "succeeded"
    seen = [line.split()[1:4] for line in user.logs("--grep", "seen: ")]
    assert [(disks, digest) for disks, _, digest in seen] == [("2", hashlib.sha256(b"".join(parts)).hexdigest())] * 2
    assert all(NVME_MB < int(size) < 128 for _, size, _ in seen)


def test_a_damaged_unit_is_found_out(user, cloud):
    def damaged(root, user_data, *rest):
        return QemuMachine(root, user_data.replace("User=trainctl", "User=nobody-made-me"), *rest)

    with_images(cloud, machine=damaged)
    user.spec("true", boot_image={"bake": False})
    user.up("--detach")
    console = cloud.compute.vms[0].machine.console
    waiting.until(lambda: b"status=217/USER" in console.read_bytes())
    assert not cloud.events.matching("node ")
