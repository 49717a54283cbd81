"""Marks that choose what the `cloud` fixture is, and what tests of the simulated clouds share."""

import dataclasses
import re

import pytest

from tests.simcloud.software import EMPTY_TORCH

SIMULATED = ("gcp", "azure")


def on(*names, with_workspace=True):
    """A simulated cloud needs Pulumi's engine, so there the test is left to `make test-long`."""
    clouds = []
    for name in names:
        marks = [pytest.mark.long] if name in SIMULATED else []
        clouds.append(pytest.param((name, with_workspace), id=name, marks=marks))
    return pytest.mark.parametrize("cloud", clouds, indirect=True)


on_gcp, on_azure = on("gcp"), on("azure")
on_simulated = on(*SIMULATED)
on_every_cloud = on("local", *SIMULATED)

NO_PYTORCH = {"pip": [f"torch=={EMPTY_TORCH}"]}
"""A boot image for a job that does not use PyTorch."""
UNBAKED = NO_PYTORCH | {"bake": False}
ONE_PLACEMENT = {"failover": False}
"""A cloud's settings under which a run has one group, and the watchdog that only deletes."""


def with_images(cloud, **changes):
    """Changes what every VM from now on has installed."""
    cloud.compute.software = dataclasses.replace(cloud.compute.software, **changes)


def share_bucket_with_nodes(gcp, name, objects):
    gcp.supply_bucket(name)
    for key, data in objects.items():
        gcp.storage.put("user", name, key, data, None)
    for node in (one["email"] for one in gcp.of_kind("Account").values() if "-node-" in one["email"]):
        grant = {"member": f"serviceAccount:{node}", "role": "roles/storage.objectViewer", "bucket": name}
        gcp.resources["supplied"] = ("gcp:supplied:BucketIAMMember", grant)


def last_message(result):
    assert "Traceback" not in result.err
    return re.split(r"\n(?! )", result.err.strip())[-1]


def assert_nothing_left(cloud):
    assert (cloud.billing(), cloud.of_runs(), cloud.locks()) == ([], [], [])
