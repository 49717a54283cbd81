"""The networks that a run's GPUs talk over, beside the workspace's own. They cost nothing, and go with the stack."""

from typing import Literal

import pulumi
import pulumi_gcp as gcp

from trainctl_infra.gcp import names

Interface = gcp.compute.InstanceTemplateNetworkInterfaceArgs

_MTU = {"roce": 8896, "tcpxo": 8244}
_PROFILES = "https://www.googleapis.com/compute/beta/projects/{project}/global/networkProfiles"


class GpuNetworks:
    """Makes each network and subnet when a template first needs it."""

    def __init__(self, parent: pulumi.Resource, prefix: str, project: str, run_id: str) -> None:
        self._prefix, self._project, self._name = prefix, project, names.run_name(run_id)
        self._child = pulumi.ResourceOptions(parent=parent)
        self._regions: dict[str, int] = {}
        self._zones: dict[str, int] = {}
        self._networks: dict[str, gcp.compute.Network] = {}
        self._subnets: dict[str, gcp.compute.Subnetwork] = {}
        self.firewalls: list[pulumi.Resource] = []
        """These must exist before any VM does."""

    def interfaces(self, fabric: Literal["roce", "tcpxo"], region: str, zone: str) -> list[Interface]:
        """Returns the interfaces that follow a VM's first."""
        if fabric == "tcpxo":
            return [self._plain(f"gpu{n}", n, _MTU[fabric], region) for n in range(names.GPU_INTERFACES)]
        host = self._plain("host", names.GPU_INTERFACES, _MTU[fabric], region)
        return [host, *(self._rdma(n, region, zone) for n in range(names.GPU_INTERFACES))]

    def _plain(self, purpose: str, slot: int, mtu: int, region: str) -> Interface:
        """Each of a VM's subnets has a /16 of 172.16.0.0/12, and each region a /23 of that. Docker has 172.17."""
        block, number = f"172.{20 + slot}", self._regions.setdefault(region, len(self._regions))
        if purpose not in self._networks:
            firewall = gcp.compute.Firewall(
                f"{self._prefix}-{purpose}",
                project=self._project,
                name=f"{self._name}-{purpose}",
                network=self._network(purpose, mtu).id,
                direction="INGRESS",
                source_ranges=[f"{block}.0.0/16"],
                allows=[{"protocol": protocol} for protocol in ("tcp", "udp", "icmp")],
                opts=self._child,
            )
            self.firewalls.append(firewall)
        subnet = self._subnet(f"{purpose}-{number}", purpose, region, f"{block}.{2 * number}.0/23")
        return Interface(subnetwork=subnet.id, nic_type="GVNIC")

    def _rdma(self, slot: int, region: str, zone: str) -> Interface:
        """A RoCE network serves one zone. It admits all traffic, and takes no firewall rule."""
        purpose = f"rdma{self._zones.setdefault(zone, len(self._zones))}"
        if purpose not in self._networks:
            self._network(purpose, _MTU["roce"], f"{_PROFILES.format(project=self._project)}/{zone}-vpc-roce")
        subnet = self._subnet(f"{purpose}-{slot}", purpose, region, f"172.{20 + slot}.0.0/23")
        return Interface(subnetwork=subnet.id, nic_type="MRDMA")

    def _network(self, purpose: str, mtu: int, profile: str | None = None) -> gcp.compute.Network:
        self._networks[purpose] = gcp.compute.Network(
            f"{self._prefix}-{purpose}",
            project=self._project,
            name=f"{self._name}-{purpose}",
            auto_create_subnetworks=False,
            mtu=mtu,
            network_profile=profile,
            opts=self._child,
        )
        return self._networks[purpose]

    def _subnet(self, name: str, purpose: str, region: str, addresses: str) -> gcp.compute.Subnetwork:
        if name not in self._subnets:
            self._subnets[name] = gcp.compute.Subnetwork(
                f"{self._prefix}-{name}",
                project=self._project,
                name=f"{self._name}-{name}",
                region=region,
                network=self._networks[purpose].id,
                ip_cidr_range=addresses,
                opts=self._child,
            )
        return self._subnets[name]
