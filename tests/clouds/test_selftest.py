"""`trainctl selftest`, on clouds that work and on clouds that are broken on purpose."""

import signal

import pytest

from tests.support.clouds import SIMULATED, assert_nothing_left, on, on_azure, on_gcp
from tests.support.iap import install_gcloud
from tests.support.waiting import until

PARTS = ["account", "workspace", "bake", "two nodes", "secret", "ssh", "preemption", "failover"]
PARTS += ["self-deletion", "watchdog", "clean-up"]


def selftest(user, *options, code=0):
    report = user.json("selftest", "--cloud", user.cloud.name, "--yes", "--from", "203.0.113.7", *options, code=code)
    return {part["name"]: part for part in report["parts"]}


def failures(parts):
    return {name: part["detail"] for name, part in parts.items() if part["status"] == "failed"}


def test_it_needs_a_cloud(cli):
    assert "--cloud gcp" in cli("selftest", code=2).err
    assert "--gpu: GCP has no GPU called 't5'" in cli("selftest", "--cloud", "gcp", "--gpu", "t5", code=2).err


@on(*SIMULATED, with_workspace=False)
@pytest.mark.first
def test_it_asks_first_passes_in_a_new_account_and_leaves_nothing(user, cloud, tmp_path):
    install_gcloud(user, tmp_path)
    user.workspace({"boot_patience": "120s"})
    asked = user.run("selftest", "--cloud", cloud.name, code=2).err
    assert ("an hour" in asked, "they would cost $" in asked, cloud.kinds()) == (True, True, [])
    parts = selftest(user)
    assert [(name, part["status"]) for name, part in parts.items()] == [(name, "ok") for name in PARTS], parts
    assert (cloud.kinds(), cloud.billing(), cloud.secrets) == ([], [], {})


@on_gcp
@pytest.mark.first
def test_each_broken_part_gets_its_line_and_the_rest_is_still_tried(user, cloud, tmp_path):
    """The secret is changed, the tunnel fails, no notice comes, groups are refused, and CUDA is absent."""
    install_gcloud(user, tmp_path)
    (tmp_path / "gcloud").write_text("#!/bin/sh\nexit 1")
    user.workspace({"boot_patience": "40s"})
    images = set(cloud.baked)

    def change_secrets():
        cloud.secrets.update(dict.fromkeys(cloud.secrets, '{"SELFTEST_SECRET": "another"}'))

    cloud.events.on("done user POST .*:addVersion", change_secrets)
    evict = cloud.compute.evict
    cloud.compute.evict = lambda name, notice: evict(name, None)
    cloud.events.refuse("(node|watchdog) DELETE /compute", 403, f"Required permission in the project {cloud.project}")
    cloud.events.refuse("watchdog POST .*/resize", 403)
    found = failures(parts := selftest(user, "--gpu", "t4", code=1))
    said = {
        "secret": "another value",
        "ssh": "did not reach node 1",
        "preemption": "without what it should have saved",
        "failover": "The watchdog did not move the run",
        "self-deletion": "The node did not delete the VMs",
        "watchdog": "The watchdog did not delete the VMs",
        "NCCL": "NCCL made no all-reduce",
    }
    assert {name: words for name, words in said.items() if words in found.get(name, "")} == said, str(found)
    assert (found.keys(), cloud.project in str(parts), set(cloud.baked)) == (said.keys(), False, images)
    assert_nothing_left(cloud)


@on_azure
def test_a_part_that_others_need_stops_them_and_the_report_names_no_account(user, cloud):
    cloud.access.denied.add(right := "Microsoft.Logic/workflows/write")
    shown = user.run("selftest", "--cloud", "azure", "--yes", code=1).out.splitlines()
    assert (shown[1].split()[:2], right in shown[1]) == (["failed", "account"], True)
    assert [line.split()[0] for line in shown[2:]] == ["skipped"] * 9 + ["ok"]
    cloud.access.denied.clear()

    refusal = cloud.events.refuse("provider create VirtualMachine$", 400, f"No VM in {cloud.subscription}")
    parts = selftest(user, code=1)
    assert (list(failures(parts)), "No VM in ***" in parts["bake"]["detail"]) == (["bake"], True)
    assert parts["two nodes"]["detail"] == "It needs 'bake' to work."
    refusal.remove()
    assert_nothing_left(cloud)


@on_gcp
def test_nodes_that_cannot_start_fail_their_part_and_an_interruption_still_cleans_up(user, cloud):
    cloud.compute.name_errors["tc-selftest"] = ("INVALID_USAGE", "No VM for you")
    started = user.start("selftest", "--cloud", "gcp", "--yes")
    until(
        lambda: (
            "Selftest: self-deletion" in started.printed()[1] and len(cloud.events.matching("provider create Job")) > 1
        )
    )
    started.process.send_signal(signal.SIGTERM)
    shown = started.finish(130).err
    assert "two nodes: The nodes did not train: the run ended as boot_failed. GCP could not create a VM" in shown
    assert len(cloud.baked) == 1
    assert_nothing_left(cloud)
