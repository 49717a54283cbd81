"""Every name that trainctl gives to something on Azure, legal by construction. Importing this needs no Pulumi."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

MAX_TAGS = 50
BLOB_READER = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1"
BLOB_CONTRIBUTOR = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
SECRETS_OFFICER = "b86a8fe4-44ce-4948-aee5-eccb2c155cd7"
RESULTS, STATE, SUBNET, BUILDER, IMAGE_VERSION = "results", "state", "nodes", "builder", "1.0.0"
CUSTOM_ROLES = ("delete-group", "find-groups", "delete-watchdogs", "use-secrets", "resize", "join", "add-blobs")


def guid(text: str) -> str:
    """Returns what Terraform's `uuidv5("url", text)` does."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, text))


def assignment(scope: str, purpose: str) -> str:
    return guid(f"{scope} {purpose}")


@dataclass(frozen=True)
class WorkspaceNames:
    subscription: str
    region: str
    resource_group: str | None = None

    @property
    def group(self) -> str:
        return self.resource_group or f"trainctl-{self.region}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.subscription}/{self.group.lower()}/{self.region}".encode()).hexdigest()[:14]

    @property
    def account(self) -> str:
        """Like a vault's, a storage account's name is global, and has 24 characters at most."""
        return f"trainctl{self.digest}"

    @property
    def state_account(self) -> str:
        return f"{self.account}st"

    @property
    def vault(self) -> str:
        return f"trainctl-{self.digest}"

    @property
    def gallery(self) -> str:
        return f"trainctl_{self.digest}"

    def network_in(self, region: str) -> str:
        """The network's security group has this name too."""
        return f"trainctl-{region}"

    @property
    def watchdog_group(self) -> str:
        """Watchdogs may delete Logic Apps, so they have a resource group with nothing else in it."""
        return f"trainctl-watchdogs-{self.digest}"

    def identity(self, who: str) -> str:
        return f"trainctl-{who}-{self.region}"

    def custom_role(self, purpose: str) -> str:
        return guid(f"trainctl/{self.digest}/{purpose}")

    def builder_group(self, recipe: str) -> str:
        return f"tc-bake-{recipe}-{self.digest}"

    def builder_id(self, recipe: str) -> str:
        return self.id(f"Microsoft.Compute/virtualMachines/{BUILDER}", self.builder_group(recipe))

    def group_id(self, group: str | None = None) -> str:
        return f"/subscriptions/{self.subscription}/resourceGroups/{group or self.group}"

    def id(self, path: str, group: str | None = None) -> str:
        """`path` is like Microsoft.KeyVault/vaults/NAME."""
        return f"{self.group_id(group)}/providers/{path}"

    def role_id(self, role: str) -> str:
        return f"/subscriptions/{self.subscription}/providers/Microsoft.Authorization/roleDefinitions/{role}"

    def identity_id(self, who: str) -> str:
        return self.id(f"Microsoft.ManagedIdentity/userAssignedIdentities/{self.identity(who)}")

    def account_id(self, account: str) -> str:
        return self.id(f"Microsoft.Storage/storageAccounts/{account}")

    @property
    def vault_id(self) -> str:
        return self.id(f"Microsoft.KeyVault/vaults/{self.vault}")

    def subnet_in(self, region: str) -> str:
        return self.id(f"Microsoft.Network/virtualNetworks/{self.network_in(region)}/subnets/{SUBNET}")

    def image_id(self, recipe: str) -> str:
        return self.id(
            f"Microsoft.Compute/galleries/{self.gallery}/images/{image_name(recipe)}/versions/{IMAGE_VERSION}"
        )

    def watchdog_id(self, group: str) -> str:
        """A watchdog has the name of the resource group that it deletes."""
        return self.id(f"Microsoft.Logic/workflows/{group}", self.watchdog_group)


def run_name(run_id: str, placement: int = 0) -> str:
    """Returns the name of a placement's scale set. The run's resource group, watchdog and secret have the first's."""
    return f"tc-{run_id}-p{placement}" if placement else f"tc-{run_id}"


def image_name(recipe: str) -> str:
    return f"trainctl-{recipe}"


def tags(texts: Mapping[str, str]) -> dict[str, str]:
    """Text that is legal stays as it is. Other text gets a hash, so that different texts stay different."""

    def legal(text: str, forbidden: str, longest: int) -> str:
        plain = re.sub(rf"[{forbidden}\x00-\x1f\x7f]|^ | $", "_", text)
        if plain == text and len(text.encode()) <= longest:
            return text
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        return f"{plain.encode()[: longest - 9].decode(errors='ignore')}-{digest}"

    return {legal(key, r"<>%&\\?/", 128): legal(value, "", 256) for key, value in texts.items()}
