"""Marks that choose what the `cloud` fixture is."""

import pytest

SIMULATED = ("gcp", "azure")


def on(*names, with_workspace=True):
    return pytest.mark.parametrize("cloud", [(name, with_workspace) for name in names], ids=names, indirect=True)


on_gcp, on_azure = on("gcp"), on("azure")
on_simulated = on(*SIMULATED)
on_every_cloud = on("local", *SIMULATED)
