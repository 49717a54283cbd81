"""`make test-frameworks`."""

import os
import socket

import pytest

from tests.support.clouds import assert_nothing_left
from tests.support.examples import assert_fitted, copy_example
from tests.support.user import TOOLS

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(("name", "nodes"), [("horovod", 2), ("tensorflow", 2), ("tensorflow", 1), ("mxnet", 2)])
def test_every_node_ends_with_the_same_weights(user, cloud, name, nodes):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "TensorFlow probes for a cloud, so this needs a namespace."
    )
    copy_example(user, name)
    user.env["PATH"] = f"{TOOLS}/frameworks/{name}/bin{os.pathsep}{user.env['PATH']}"
    user.env["NO_GCE_CHECK"] = "true"
    status = user.up("--set=container=", f"--set=resources.nodes={nodes}")
    assert (status["step"], status["attempts"]) == (199, 1)
    assert_fitted(user, nodes)
    assert_nothing_left(cloud)
