"""The subscription as a whole: its endpoints, and what the stand-in provider does in it."""

import copy
import json
import re
import time
import uuid
from urllib.parse import parse_qs, unquote

from tests.simcloud.azure import kinds, logic, logic_language, sdk
from tests.simcloud.azure.access import BUILT_IN, CONTRIBUTOR, SECRETS, USER, Access
from tests.simcloud.azure.blobs import ENGINE_SAS, Blobs
from tests.simcloud.azure.compute import Compute
from tests.simcloud.azure.governance import Governance
from tests.simcloud.base import SimulatedCloud
from tests.simcloud.clock import TICK
from tests.simcloud.prices import AzurePrices
from tests.simcloud.provider import Provider, asset_bytes
from tests.simcloud.web import Refusal, Response, Server

_MUTABLE = {"tags", "permissions", "definition"}
_NOT_TAKEN_FOR_GONE = {"RoleDefinition": "RoleDefinitionDoesNotExist", "BlobContainer": "ContainerNotFound"}
_OF_SCALE_SETS = {
    "virtual_machine_scale_sets_list": "read",
    "virtual_machine_scale_sets_get_instance_view": "instanceView/read",
    "virtual_machine_scale_sets_update": "write",
}


class Azure(SimulatedCloud):
    name = "azure"
    subscription = "33333333-3333-3333-3333-333333333333"

    def __init__(self, folder, software, azurite, snapshot=({}, {}, {})):
        resources, objects, baked = copy.deepcopy(snapshot)
        super().__init__(folder, resources, baked)
        self.access = self.iam = Access(self)
        self.blobs = Blobs(self, azurite)
        self.compute = Compute(self, software)
        self.scheduler = logic.LogicApps(self, "Workflow")
        self.governance, self.prices = Governance(self), AzurePrices()
        self.throttling = None
        """The tests' clocks are too quick for Compute's limits, so only a test of those sets this."""
        self._deleting, self._deleted = set(), set()
        for container in self.blobs.containers():
            self.blobs.make(container)
        for (container, key), data in objects.items():
            self.blobs.put(container, key, data)
        self._api, self._storage = Server(self._answer, self.complaints), Server(self.blobs.answer, self.complaints)
        self._provider = Provider(self)
        self.management = self._api.url
        self.endpoints = {
            "TRAINCTL_AZURE_MANAGEMENT_URL": self._api.url,
            "TRAINCTL_AZURE_PRICES_URL": self._api.url,
            "TRAINCTL_AZURE_VAULT_URL": self._api.url + "/vaults/{name}",
            "AZURE_STORAGE_DOMAIN": self._storage.host,
            "AZURE_STORAGE_PROTOCOL": "http",
            "AZURE_STORAGE_IS_LOCAL_EMULATOR": "true",
        }
        self.env = self.endpoints | {
            "AZURE_SUBSCRIPTION_ID": self.subscription,
            "MSI_ENDPOINT": f"{self._api.url}/token",  # as in Azure's Cloud Shell
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "AZURE_STORAGE_SAS_TOKEN": f"sig={ENGINE_SAS}",
            "PULUMI_DEBUG_PROVIDERS": f"azure-native:{self._provider.port}",
        }
        """A launcher's settings."""
        self.every(0.1, self._tick)
        self.every(TICK, self.scheduler.tick)

    def snapshot(self):
        return copy.deepcopy((self.resources, self.objects(), self.baked))

    def keys(self):
        return [(container, key) for container in self.blobs.containers() for key in self.blobs.keys(container)]

    def objects(self):
        """By container and key."""
        return {pair: self.blobs.get(*pair) for pair in self.keys()}

    def billing(self):
        return super().billing() + list(self.of_kind("PublicIPAddress"))

    def _of_runs(self):
        return [path for path in self.resources.copy() if "/tc-" in path]

    def close(self):
        super().close()
        for part in (self.compute, self._provider, self._api, self._storage):
            part.close()
        for container in self.blobs.containers():
            self.blobs.remove(container)

    def supply(self, kind, **inputs):
        """Makes what a platform team would have, and returns its id."""
        inputs = {"resourceGroupName": "platform"} | inputs
        if (path := kinds.resource_id(self.subscription, kind, inputs)) not in self.resources:
            if kind != "ResourceGroup":
                self.supply("ResourceGroup")
            self._add(f"azure-native:supplied:{kind}", path, inputs)
        return path

    def supply_bucket(self, account, container):
        """One that the user can use."""
        self.supply("StorageAccount", accountName=account)
        self.grant(USER, CONTRIBUTOR, self.supply("BlobContainer", accountName=account, containerName=container))
        return f"{account}/{container}"

    def supply_reservation(self, name, size, capacity, **zones):
        group = {"capacityReservationGroupName": name, "location": "eastus", **zones}
        path = self.supply("CapacityReservationGroup", **group)
        self.supply(
            "CapacityReservation", **group, capacityReservationName="vms", sku={"name": size, "capacity": capacity}
        )
        return path

    def grant(self, principal, role, scope):
        self.supply(
            "RoleAssignment",
            scope=scope,
            roleAssignmentName=uuid.uuid4().hex,
            principalId=principal,
            roleDefinitionId=role,
        )

    def find(self, path):
        if path not in self.resources:
            raise Refusal(404, f"The resource '{path}' was not found.", "ResourceNotFound")
        return self.resources[path][1]

    def _tick(self):
        for group in list(self._deleting):
            self._erase(group)
            self._deleting.discard(group)
        self.compute.tick()

    def _answer(self, request):
        if request.path == "/token":
            return self.access.token_reply(USER, parse_qs(request.body.decode())["resource"][0])
        try:
            if request.path == "/api/retail/prices":
                with self.events.around("anyone GET /api/retail/prices"):
                    return Response.json(self.prices.page(self._api.url, request))
            return self._vault(request) if request.path.startswith("/vaults/") else self.rest(request)
        except Refusal as refusal:
            return refusal.response(refusal.code)

    def rest(self, request):
        who, request.path = self.access.who(request, "https://management.azure.com"), unquote(request.path)
        if not request.path.startswith(f"/subscriptions/{self.subscription}/"):
            raise Refusal(404, "The subscription could not be found.", "SubscriptionNotFound")
        path = request.path
        # The SDK has this call for a resource group alone. The portal asks it of a subscription.
        asks_rights, of_address = (
            path.endswith("/Microsoft.Authorization/permissions"),
            path.endswith("/publicipaddresses"),
        )
        if asks_rights or "/Microsoft.Authorization/policy" in path:  # policies have an SDK of their own
            operation = path.rpartition("/")[2]
        else:
            operation = sdk.route(request, "Microsoft.Network" if of_address else None)
        with self.events.around(f"{self.access.nickname(who)} {request.method} {path}"):
            if self.throttling and who == USER and request.method == "GET" and "/virtualMachine" in path:
                self.throttling.read(path.removesuffix("/instanceView"))
            if operation in _OF_SCALE_SETS:
                return self._scale_sets(who, operation, request)
            if operation == "virtual_machine_scale_set_vms_delete":
                self.access.require(who, "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/delete", path)
                return Response.json(self._special(operation, request))
            if (special := self._special(operation, request)) is not None:
                assert who == USER
                return Response.json(special)
            kind = kinds.kind_at(path)
            if request.method == "PUT":
                body = request.json()
                sdk.check(kinds.namespace(kind), kinds.KINDS[kind][1], body)
                scope = {"scope": path.rpartition("/providers/")[0]} if kind == "RoleAssignment" else {}
                self._add(f"azure-native:rest:{kind}", path, body.pop("properties", {}) | body | scope)
            elif request.method == "DELETE":
                self.access.require(who, kinds.action(kind, "delete"), path)
                self.find(path)
                self._deleting.add(path)
                return Response.json({}, 202 if kind == "ResourceGroup" else 200)
            self.access.require(who, kinds.action(kind, "read"), path)
            state = self.find(path) | {"provisioningState": "Succeeded"}
            beside = {name: state.pop(name) for name in state.keys() & {"name", "location", "tags", "identity"}}
            return Response.json({"id": path, **beside, "properties": state})

    def _scale_sets(self, who, operation, request):
        path = request.path.removesuffix("/instanceView")
        self.access.require(who, f"Microsoft.Compute/virtualMachineScaleSets/{_OF_SCALE_SETS[operation]}", path)
        group = path.partition("/providers/")[0]
        self.find(group)
        if operation.endswith("_list"):
            return Response.json({"value": self.compute.scale_sets(path)})
        if request.method == "GET":
            return Response.json(self.compute.scale_set(path).view())
        sdk.check("Microsoft.Compute", "VirtualMachineScaleSetUpdate", request.json())
        if group in self._deleting:
            raise Refusal(409, "The resource group is being deleted.", "ResourceGroupBeingDeleted")
        with self.compute.lock:
            self.compute.scale_set(path).resize(request.json()["sku"]["capacity"])
        return Response.json({})

    def _special(self, operation, request):
        """The calls that are not the reading, making or deleting of one resource."""
        parent, _, last = request.path.rpartition("/")
        match operation:
            case "resource_skus_list":
                self.access.require_api("Microsoft.Compute")
                return self.compute.skus(request)
            case "capacity_reservation_groups_list_by_subscription":
                return {
                    "value": [{"id": path, **one} for path, one in self.of_kind("CapacityReservationGroup").items()]
                }
            case "capacity_reservations_list_by_capacity_reservation_group":
                return {"value": self.compute.reservations(parent)}
            case "usage_list":
                return self.compute.usages(parent.rpartition("/")[2])
            case "usages_list":
                return self.compute.network_usages(parent.rpartition("/")[2])
            case "workflow_runs_list" | "list" if last == "runs":
                self.find(parent)
                return {"value": self.scheduler.runs(parent.rpartition("/")[2])}
            case "virtual_machine_images_list":
                return self.compute.versions(request.path)
            case "virtual_machines_deallocate" | "virtual_machines_generalize" | "virtual_machines_instance_view":
                return self.compute.control(parent, last)
            case "virtual_machine_scale_set_vms_list":
                self.find(parent)
                states = self.compute.scale_set(parent).states().items()
                return {"value": [{"name": name, "properties": {"provisioningState": state}} for name, state in states]}
            case "gallery_image_versions_update":
                sdk.check("Microsoft.Compute", "GalleryImageVersionUpdate", request.json())
                self.find(request.path)["publishingProfile"] = request.json()["properties"]["publishingProfile"]
                return {}
            case "virtual_machine_scale_set_vms_simulate_eviction" | "virtual_machine_scale_set_vms_delete":
                name = "_".join(
                    re.search(r"/virtualMachineScaleSets/(.+)/virtualMachines/(\d+)", request.path).groups()
                )
                return self.compute.evict(name, None if request.query.get("forceDeletion") == "true" else 30)
            case "public_ip_addresses_list_virtual_machine_scale_set_vm_public_ip_addresses":
                name = "_".join(
                    re.search(r"/virtualMachineScaleSets/(.+)/virtualMachines/(\d+)", request.path).groups()
                )
                return {
                    "value": [{"properties": {"ipAddress": vm.address}} for vm in self.compute.vms if vm.name == name]
                }
            case "security_rules_list":
                self.find(parent)
                return {
                    "value": [
                        {"name": rule["name"], "properties": rule} for rule in self.of_kind("SecurityRule").values()
                    ]
                }
            case "providers_get":
                return {"registrationState": "NotRegistered" if last in self.access.disabled_apis else "Registered"}
            case "permissions":
                return {"value": [{"actions": ["*"], "notActions": sorted(self.access.denied)}]}
            case "resource_groups_list":
                groups = self.of_kind("ResourceGroup").items()
                listed = [(path.rpartition("/")[2], state.get("location")) for path, state in groups]
                return {"value": [{"name": name, "location": location} for name, location in listed]}
            case "resources_list_by_resource_group":
                return {"value": [{"id": path} for path in self.resources.copy() if path.startswith(f"{parent}/")]}
            case "vaults_purge_deleted":
                self._deleted.discard(parent.rpartition("/")[2])
                return {}
        return self.governance.answer(operation, request)

    def _vault(self, request):
        who = self.access.who(request, "https://vault.azure.net")
        _, _, vault, collection, name = request.path.split("/")
        request.path = f"/{collection}/{name}" + "/" * (request.method == "GET")
        verb = {"set_secret": "setSecret/action", "get_secret": "getSecret/action", "delete_secret": "delete"}.get(
            operation := sdk.route(request, "vault").removeprefix("key_vault_"), "purge/action"
        )
        scope = next(path for path in self.of_kind("Vault") if path.endswith(f"/{vault}"))
        with self.events.around(f"{self.access.nickname(who)} {request.method} {request.path}"):
            self.access.require(who, f"{SECRETS}/{verb}", scope, on_data=True)
            if operation == "set_secret":
                sdk.check("vault", "SecretSetParameters", request.json())
                assert re.fullmatch(kinds.KINDS["Secret"][2], name)
                self.secrets[name] = request.json()["value"]
            if name not in self.secrets or (name in self._deleted) != (collection == "deletedsecrets"):
                raise Refusal(404, f"{name} was not found.", "SecretNotFound")
            if operation == "delete_secret":  # it can be recovered until it is purged
                self._deleted.add(name)
            value = self.secrets.pop(name) if collection == "deletedsecrets" else self.secrets[name]
            return Response.json({"value": value})

    def provider_error(self, refusal):
        return f'Status={refusal.status} Code="{refusal.code}" Message="{refusal}"'

    def must_replace(self, token, key):
        return key not in _MUTABLE

    def create(self, token, inputs):
        with self.events.around(f"provider create {(kind := token.rpartition(':')[2])}"):
            kinds.check(token, inputs)
            if (path := kinds.resource_id(self.subscription, kind, inputs)) in self.resources:
                raise Refusal(409, f"cannot create already existing resource '{path}'", "Conflict")
            return path, self._add(token, path, inputs)

    def read(self, token, resource_id):
        with self.events.around(f"provider read {token.rpartition(':')[2]}"):
            # The provider takes only some codes of a 404 for "gone" (pulumi-azure-native, issue 4841).
            if resource_id not in self.resources and (code := _NOT_TAKEN_FOR_GONE.get(token.rpartition(":")[2])):
                raise Refusal(404, f"{resource_id} does not exist.", code)
            return self.resources.get(resource_id, (None, None))[1]

    def update(self, token, resource_id, inputs):
        kinds.check(token, inputs)
        self.resources[resource_id] = (token, _outputs(token, resource_id, self.find(resource_id) | inputs))
        return self.find(resource_id)

    def delete(self, token, resource_id):
        with self.events.around(f"provider delete {(kind := token.rpartition(':')[2])}"):
            self.access.require(USER, kinds.action(kind, "delete"), resource_id)
            self._deleting.add(resource_id)
            while resource_id in self._deleting and not self.closed.is_set():
                time.sleep(0.02)

    def _add(self, token, path, inputs):
        kind = token.rpartition(":")[2]
        self.access.require_api(kinds.namespace(kind))
        self.access.require(USER, kinds.action(kind, "write"), path)
        for needed in self._references(kind, path, inputs):
            self.find(needed)
        self.resources[path] = (token, outputs := _outputs(token, path, inputs))
        container = "/".join(path.partition("/storageAccounts/")[2].split("/")[:5:4])
        match kind:
            case "BlobContainer":
                self.blobs.make(container)
            case "Blob":
                self.blobs.put(container, inputs["blobName"], asset_bytes(inputs["source"]), inputs["contentType"])
            case "Vault" if inputs["vaultName"] in self._deleted:
                raise Refusal(409, "A vault with this name is in the deleted state.", "VaultAlreadyExists")
            case "Secret":
                self.secrets[inputs["secretName"]] = inputs["properties"]["value"]
            case "Workflow":
                logic_language.check(inputs["definition"])
            case "VirtualMachineScaleSet":
                self.compute.add_scale_set(path, inputs)
            case "VirtualMachine":
                self.compute.add_builder(path, inputs)
            case "GalleryImageVersion":
                self.baked[path] = self.compute.capture(inputs)
        return outputs

    def _references(self, kind, path, inputs):
        """Its resource group and its parent, and every id in its inputs."""
        parent = re.sub(
            r"/(blobServices/default/containers|subnets|securityRules|images|versions|secrets|blobs)/[^/]+$", "", path
        )
        group = re.match(r"/subscriptions/[^/]+/resourceGroups/[^/]+", path)
        settings = json.dumps({name: value for name, value in inputs.items() if name not in ("tags", "source")})
        named = re.findall(r'"(/subscriptions/[^"/]+/(?:resourceGroups|providers)/[^"]+)"', settings)
        found = {parent, group and group[0], *named} - {path, None}
        return [other for other in found if other.rpartition("/")[2] not in BUILT_IN]

    def _erase(self, path):
        """With all that is below it, role assignments included."""
        for other, (token, state) in sorted(self.resources.copy().items(), reverse=True):
            if f"{other}/".startswith(f"{path}/"):
                self.compute.remove(other)
                self.baked.pop(other, None)
                if token.endswith(":BlobContainer"):
                    self.blobs.remove("/".join(other.split("/")[-5::4]))
                if token.endswith(":Vault"):
                    self._deleted.add(state["name"])
                self.forget(other)


def _outputs(token, path, inputs):
    outputs = inputs | {"name": path.rpartition("/")[2]}
    if identity := inputs.get("identity"):
        outputs["identity"] = identity | {
            "userAssignedIdentities": {one: {} for one in identity["userAssignedIdentities"]}
        }
    return {"principalId": str(uuid.uuid4())} | outputs if token.endswith(":UserAssignedIdentity") else outputs
