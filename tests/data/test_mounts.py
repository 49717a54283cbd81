"""Inputs that are read in place, through the real gcsfuse and rclone, and inputs at a path of their own."""

import hashlib
import os
import random

import pytest

from tests.support.clouds import UNBAKED, assert_nothing_left, on_gcp, share_bucket_with_nodes
from tests.support.user import TOOLS
from tests.support.waiting import until

DATA = random.Random(0).randbytes(3 * 2**20)
OBJECTS = {"web/sub/large": DATA, "other/file": b""}
READ = """
    echo "$TRAINCTL_ATTEMPT $(sha256sum < sets/web/sub/large) $(ls sets/web/) $(stat -f -c %T sets/web/)"
    touch sets/web/new 2>/dev/null && echo written
    [ $TRAINCTL_ATTEMPT = 2 ] || sleep 1000
"""


def assert_read_before_and_after_a_preemption(user, source, **fields):
    inputs = {"web": source | {"mount": True, "path": "sets/web"}}
    user.spec(READ, inputs=inputs, resources={"spot": True}, **fields)
    user.up("--detach")
    until(lambda: user.logs("--grep", " sub fuse"))
    user.run("preempt", "--node=0", "--no-notice")
    user.run("wait")
    printed = [line.rpartition(" ")[0] for line in user.logs() if not line.startswith("trainctl: ") and " sub " in line]
    assert printed == [f"{attempt} {hashlib.sha256(DATA).hexdigest()}  - sub" for attempt in (1, 2)], user.logs()
    assert "written" not in user.logs()


@pytest.fixture
def with_rclone(user):
    user.env["PATH"] += f"{os.pathsep}{TOOLS}/s3/bin"


@on_gcp
def test_gcsfuse_reads_with_the_nodes_identity(user, cloud):
    share_bucket_with_nodes(cloud, "team-data", OBJECTS)
    assert_read_before_and_after_a_preemption(
        user, {"url": "gs://team-data/web"}, boot_image=UNBAKED, zones="us-central1-a"
    )


@pytest.mark.long
def test_on_local_rclone_mounts_a_bucket_and_nothing_stays_mounted(user, cloud, make_cloud, with_rclone):
    share_bucket_with_nodes(gcp := make_cloud("gcp", with_workspace=False), "team-data", OBJECTS)
    user.env |= gcp.env
    assert_read_before_and_after_a_preemption(user, {"url": "gs://team-data/web"})
    until(lambda: not cloud.of_runs() and not cloud.billing())  # the nodes remove themselves after the outcome
    assert_nothing_left(cloud)
    with open("/proc/mounts") as mounts:
        assert str(user.home) not in mounts.read()


def test_what_cannot_be_mounted_or_put_at_its_path_is_refused(cli, tmp_path):
    for inputs, cause in [
        ("a: {url: 'https://example.org/x', mount: true}", "mount"),
        ("a: {url: 'gs://sets/x.tgz', mount: true, extract: true}", "extract"),
        ("a: {url: 'gs://sets/x', path: ../up}", "path"),
        ("a: {url: 'gs://sets/x', path: /data}, b: {url: 'gs://sets/y', path: /data/y}", "the input 'a' is there"),
        ("a: {url: 'gs://sets/x', path: runs/x}", "overlaps 'outputs'"),
    ]:
        (tmp_path / "project/spec.yaml").write_text(f"run: 'true'\noutputs: [runs]\ninputs: {{{inputs}}}")
        assert cause in cli("validate", code=2).err


def test_a_local_run_links_an_absolute_path_for_its_own_time_and_replaces_nothing(user, tmp_path):
    place = tmp_path / "mnt/data"
    user.spec(f"cat {place}/x", {"set/x": "mine"}, nodes=2, inputs={"data": {"url": "set", "path": str(place)}})
    user.up()
    assert (user.logs().count("mine"), os.path.lexists(place)) == (2, False)
    place.write_text("the caller's")
    status = user.up(code=1)
    assert (status["reason"], str(place) in status["message"], place.read_text()) == (
        "input_failed",
        True,
        "the caller's",
    )
