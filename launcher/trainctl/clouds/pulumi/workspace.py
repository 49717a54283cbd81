"""Creates, changes and removes the workspace's stack."""

import re
import time
from dataclasses import dataclass
from typing import Any

from trainctl.clouds.pulumi.image_builder import ImageBuilder
from trainctl.clouds.pulumi.stacks import Stacks
from trainctl.clouds.pulumi.state import WORKSPACE
from trainctl.clouds.pulumi.vendor import WorkspaceApi, WorkspaceConfig
from trainctl.errors import CloudError
from trainctl.system.progress import Progress

TRIES = 6
_NOT_PROPAGATED = re.compile(
    r"[Ss]ervice (agent|account \S+) does not exist|RoleDefinitionDoesNotExist|PrincipalNotFound"
)
"""A service gives these errors for a resource that another service made a moment ago."""


@dataclass(frozen=True)
class PulumiWorkspace:
    stacks: Stacks
    config: WorkspaceConfig
    api: WorkspaceApi
    images: ImageBuilder

    def status(self) -> dict[str, Any]:
        applied, account = self.stacks.state.applied_settings(), self.stacks.account
        return {
            "exists": applied is not None,
            "matches_settings": applied is not None
            and all(applied.get(name) == value for name, value in self.config.applied_settings.items()),
            **self.api.describe(),
            "bucket": account.bucket.url,
            "state_bucket": account.state_bucket.url,
        }

    def why_no_failover(self) -> str | None:
        if self.config.allows_failover and not self.api.has_state_bucket():
            return None
        return self.stacks.state.why_no_failover(self.config.allows_failover, self.config.cloud)

    def ensure(self, progress: Progress) -> None:
        state = self.stacks.state
        if not self.api.has_state_bucket() or state.applied_settings() is None:
            self.api.make_state_bucket(progress)
            with state.lock_workspace(progress):
                if state.applied_settings() is None:
                    self._apply(progress)
        state.require_settings(self.config.applied_settings, self.stacks.account.label)

    def apply(self, progress: Progress) -> None:
        self.stacks.require_sdk()
        self.api.make_state_bucket(progress)
        with self.stacks.state.lock_workspace(progress):
            self._apply(progress)

    def _apply(self, progress: Progress) -> None:
        progress.phase("Creating the workspace, which later runs reuse")
        if not self.config.settings.external:
            self._apply_stack(progress)
        self.stacks.state.put_applied_settings(self.config.applied_settings)
        for note in self.config.left_to_the_team():
            progress.warn(note)

    def _apply_stack(self, progress: Progress) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                self.stacks.engine(progress).up(WORKSPACE, self.stacks.programs().workspace())
                self.api.admit_caller(progress)
                return
            except CloudError as error:
                if tries_left and _NOT_PROPAGATED.search(str(error)):
                    time.sleep(self.stacks.timings.lost_after)
                elif not (tries_left and self.api.avoid(str(error))):
                    raise

    def repair(self, progress: Progress) -> bool:
        with self.stacks.state.abandoned(WORKSPACE) as abandoned:
            if abandoned:
                self.stacks.engine(progress).repair(WORKSPACE)
        return any([abandoned, self.images.clear_abandoned(progress), self.api.clear_leftovers()])

    def destroy(self, progress: Progress) -> None:
        if not self.api.has_state_bucket():
            return
        for record in self.images.records():
            self.images.remove(record, progress)
        with self.stacks.state.lock_workspace(progress):
            self.stacks.state.put_applied_settings(None)
            self.stacks.destroy(WORKSPACE, progress)
        self.stacks.account.state_bucket.delete_folder("")
        self.api.delete_state_bucket()
