"""A notice that comes while the agent is starting."""

import pytest

from tests.lifecycle.world import Node, World
from trainctl.agent.protocol.decide import Leave


@pytest.mark.parametrize("is_signalled", [False, True])
def test_a_sigterm_during_the_first_request_to_the_metadata_server_is_not_forgotten(is_signalled):
    world = World(seed=0)
    world.faults, world._lossy = [], False
    world.nodes.append(node := Node(world, "vm-0"))

    def has_notice():
        if is_signalled:
            node.agent.notice()
        return False

    node.has_notice = has_notice
    node.store.replay()
    node.agent.begin()
    assert isinstance(node.agent.tick(), Leave) == is_signalled
