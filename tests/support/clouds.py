"""Marks that choose what the `cloud` fixture is, and what tests of the simulated clouds share."""

import dataclasses
import re

import pytest

SIMULATED = ("gcp", "azure")


def on(*names, with_workspace=True, long=()):
    """On the clouds in `long`, the test is left to `make test-long`."""
    clouds = [
        pytest.param((name, with_workspace), id=name, marks=[pytest.mark.long] * (name in long)) for name in names
    ]
    return pytest.mark.parametrize("cloud", clouds, indirect=True)


on_gcp, on_azure = on("gcp"), on("azure")
on_simulated = on(*SIMULATED)
on_every_cloud = on("local", *SIMULATED)
on_every_cloud_but_long = on("local", *SIMULATED, long=SIMULATED)

UNBAKED = {"bake": False}


def with_images(cloud, **changes):
    """Changes what every VM from now on has installed."""
    cloud.compute.software = dataclasses.replace(cloud.compute.software, **changes)


def last_message(result):
    assert "Traceback" not in result.err
    return re.split(r"\n(?! )", result.err.strip())[-1]


def assert_nothing_left(cloud):
    assert (cloud.billing(), cloud.of_runs(), cloud.locks()) == ([], [], [])
