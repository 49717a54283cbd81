"""Runs Pulumi's engine on one account's stacks. Pulumi is imported only when it is needed, since that is slow."""

import importlib.util
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainctl.clouds.base import Account, missing_extra
from trainctl.clouds.pulumi.state import StateBucket
from trainctl.clouds.pulumi.vendor import Programs, Provider
from trainctl.errors import CloudError
from trainctl.records.timings import Timings
from trainctl.system.progress import Progress

if TYPE_CHECKING:
    from trainctl.clouds.pulumi.engine import Engine

DESTROY_TRIES = 6


@dataclass(frozen=True)
class Stacks:
    account: Account
    provider: Provider
    timings: Timings

    @property
    def state(self) -> StateBucket:
        return StateBucket(self.account.state_bucket, self.timings)

    def require_sdk(self) -> None:
        if not importlib.util.find_spec(self.provider.sdk):
            raise missing_extra(self.provider.extra)

    def programs(self, live: bool = True) -> Programs:
        self.require_sdk()
        return self.provider.programs(live)

    def engine(self, progress: Progress) -> "Engine":
        known_outputs = self.programs(live=False).known_outputs
        from trainctl.clouds.pulumi.engine import Engine

        provider = self.provider
        backend, env = provider.engine_settings()
        return Engine(self.state, backend, env, known_outputs, provider.explain, progress, provider.resource_lookup())

    def destroy(self, name: str, progress: Progress) -> None:
        for tries_left in reversed(range(DESTROY_TRIES)):
            try:
                if self.state.has_stack(name):
                    self.engine(progress).destroy(name)
                break
            except CloudError as error:  # for some seconds, Azure still counts a resource's deleted children
                if not tries_left or "CannotDeleteResource" not in str(error):
                    raise
                time.sleep(self.timings.compute_poll)
        self.state.forget_stack(name)
