"""The price clients, against servers that page, throttle and fail, and the order in which prices win."""

import contextlib
import time
from pathlib import Path

import pytest
import yaml

from tests.simcloud import prices
from tests.simcloud.gcp import discovery
from tests.simcloud.web import Refusal, Response, Server
from tests.support.clouds import on_simulated

H100 = {
    "A3 Instance Core": ("h", 0.025498, 0.01),
    "A3 Instance Ram": ("GiBy.h", 0.00222, 0.001),
    "Nvidia H100 80GB GPU": ("h", 9.796551, 4),
    "SSD backed Local Storage": ("GiBy.mo", 0.08, 0.0365),
}


class Lists:
    def __init__(self):
        self.gcp, self.azure, self.faults, self.requests = prices.GcpPrices(), prices.AzurePrices(), [], 0
        self.server = Server(self._answer, complaints := [])
        self.complaints = complaints

    def _answer(self, request):
        self.requests += 1
        if self.faults and (fault := self.faults.pop(0)):
            if isinstance(fault, Refusal):
                raise fault
            return fault
        if request.path == "/api/retail/prices":
            return Response.json(self.azure.page(self.server.url, request))
        assert discovery.route("cloudbilling", request)[0] == "cloudbilling.services.skus.list"
        return Response.json(self.gcp.page(request.query))


@pytest.fixture
def lists(monkeypatch):
    served = Lists()
    monkeypatch.setenv("TRAINCTL_AZURE_PRICES_URL", served.server.url)
    monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING", served.server.url)
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "a-token")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme-ml")
    served.pauses = []
    monkeypatch.setattr(time, "sleep", served.pauses.append)
    with contextlib.closing(served.server):
        yield served
    assert served.complaints == []


def listed(cli, cloud, gpus, *options):
    row = cli("gpus", gpus, "--cloud", cloud, "--json", *options).json()[0]
    return row["hourly_usd"], row["spot_hourly_usd"], row["prices"]


def preview(cli, cloud, workspace=None, **fields):
    Path("trainctl.workspace.yaml").write_text(yaml.safe_dump({cloud: workspace or {}}))
    Path("spec.yaml").write_text(yaml.safe_dump({"cloud": cloud, "run": "torchrun x", **fields}))
    return cli("preview", "--json").json()


def test_a_gcp_machine_is_the_sum_of_its_parts_and_of_nothing_that_resembles_them(cli, lists):
    alike = (
        "Reserved A3 Instance Core running in Americas",
        "A3 Instance Core attached to DWS Defined Duration VMs in Americas",
    )
    lists.gcp.skus += [*prices.skus(H100, "us-central1"), *(prices.sku(text, "us-central1", 9) for text in alike)]
    lists.gcp.skus.append(prices.sku("A3 Instance Core running in Americas", "us-central1", 9, usage="Commit1Yr"))
    lists.gcp.skus.append(
        prices.sku("Spot Preemptible A4 Nvidia B200 (1 gpu slice) running in Americas", "us-central1", 5)
    )
    on_demand, spot, source = listed(cli, "gcp", "h100:8", "--refresh")
    assert (round(on_demand, 2), spot) == (88.49, round(208 * 0.01 + 1872 * 0.001 + 8 * 4 + 6000 * 0.0365 / 730, 4))
    assert (source, lists.requests > 2) == (f"us-central1 list prices of {time.strftime('%F', time.gmtime())}", True)
    assert listed(cli, "gcp", "b200:8")[:2] == (None, 40)


def test_a_missing_or_ambiguous_part_gives_no_price(cli, lists):
    lists.gcp.skus += prices.skus({"A3Ultra Instance Core": ("h", 1, 1), "H200 141GB GPU": ("h", 9, 4)}, "us-central1")
    lists.gcp.skus += [
        one for usd in (2, 3) for one in prices.skus({"Nvidia Tesla V100 GPU": ("h", usd, 1)}, "us-central1")
    ]
    assert listed(cli, "gcp", "h200:8", "--refresh")[:2] == (None, None)
    on_demand, spot, _ = listed(cli, "gcp", "v100:1")
    assert (on_demand, spot > 1) == (None, True)


def test_azure_leaves_out_windows_low_priority_and_prices_of_other_times(cli, lists):
    size = "Standard_ND96isr_H200_v5"
    rows = [(70, "2025-01-01"), (84.8, "2026-02-01"), (99, "2999-01-01")]
    lists.azure.rows += [prices.row(size, "eastus", usd, start=f"{day}T00:00:00Z") for usd, day in rows]
    lists.azure.rows.append(prices.row(size, "eastus", 0, " Spot"))
    assert listed(cli, "azure", "h200:8", "--refresh")[:2] == (84.8, None)
    assert (listed(cli, "azure", "t4:1")[:2], lists.requests) == ((0.526, 0.149), 2)


@pytest.mark.parametrize("cloud", ["gcp", "azure"])
def test_throttling_is_waited_out_and_a_failure_keeps_the_cache(cli, lists, cloud):
    lists.faults = [
        None,
        Refusal(429, "slow down", headers={"Retry-After": 17}),
        Refusal(503, "busy"),
        Refusal(503, "busy"),
    ]
    fresh = listed(cli, cloud, "t4:1", "--refresh")
    first, second, third = lists.pauses
    assert ("catalog" not in fresh[2], 17 < first < 18, 0.5 <= second <= 1.5, 1 <= third <= 3) == (True,) * 4
    assert (second, third) != (1, 2)
    for faults in ([None, *[Refusal(500, "broken")] * 5], [Response(b"<html>")] * 5, [Response.json({"skus": [{}]})]):
        lists.faults = faults
        assert "could not be read" in cli("gpus", "--cloud", cloud, "--refresh", code=3).err
        assert listed(cli, cloud, "t4:1") == fresh


def test_one_cloud_without_an_account_does_not_stop_the_other(cli, lists, monkeypatch):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    shown = cli("gpus", "--refresh")
    assert ("prices of gcp could not be read" in shown.err, "azure: eastus list prices of 20" in shown.out) == (
        True,
        True,
    )


def test_each_region_has_its_price_and_the_plans_hash_has_none(cli, lists, tmp_path):
    fields = {"resources": {"gpus": "t4", "spot": True}, "zones": ["us-central1-a", "us-east4-a"]}
    regions = {"failover_regions": ["us-east4"]}
    before = preview(cli, "gcp", regions, **fields)
    assert (lists.requests, "trainctl's catalog" in before["cost"]["prices"]) == (0, True)
    lists.gcp.skus = prices.skus(prices.GCP_PARTS, "us-central1") + prices.skus(prices.GCP_PARTS, "us-east4", 0.8)
    cli("gpus", "--cloud", "gcp", "--refresh")
    after = preview(cli, "gcp", regions, **fields)
    assert [(one["region"], one["hourly_usd"]) for one in after["placements"]] == [
        ("us-east4", 0.2218),
        ("us-central1", 0.2773),
    ]
    assert (after["cost"]["hourly_usd"], after["plan_hash"]) == (0.2218, before["plan_hash"])
    assert after["cost"]["prices"].startswith("us-east4 list prices")
    (tmp_path / "home/prices/gcp-us-east4.json").write_text("{")
    assert "catalog" in preview(cli, "gcp", regions, **fields)["cost"]["prices"]


def test_a_workspaces_own_price_wins_and_lets_a_cost_limit_hold(cli):
    fields = {"resources": {"gpus": "h200:8", "spot": True}, "limits": {"cost": 100}}
    cost = preview(cli, "gcp", {"prices": {"a3-ultragpu-8g": {"on_demand": 80, "spot": 40}}}, **fields)["cost"]
    assert (cost["hourly_usd"], cost["max_usd"], cost["prices"]) == (40, 100, "the workspace file's prices")
    Path("trainctl.workspace.yaml").write_text("gcp: {prices: {a3-ultragpu-8: {spot: 40}}}")
    assert "Did you mean 'a3-ultragpu-8g'" in cli("preview", code=2).err
    Path("trainctl.workspace.yaml").unlink()
    assert "gpus --refresh" in cli("preview", code=2).err
    assert "price of n1-standard-4+v100:1 is" in cli("preview", "--set", "resources.gpus=v100", code=2).err
    own = {"prices": {"n1-standard-4": {"on_demand": 0.1}, "n1-standard-4+t4:1": {"on_demand": 0.4}}}
    assert preview(cli, "gcp", own, resources={"gpus": "t4"})["cost"]["hourly_usd"] == 0.4
    assert preview(cli, "gcp", resources={"gpus": "l4:4"}, limits={"cost": 50})["cost"]["hourly_usd"] == 4.002


@pytest.mark.parametrize(
    ("cloud", "disks", "requests_a_day"), [("gcp", 4 * 160 * 0.10, 0.90), ("azure", 4 * 38.02, 1.00)]
)
def test_an_estimate_has_disks_addresses_and_requests(cli, cloud, disks, requests_a_day):
    cost = preview(cli, cloud, resources={"nodes": 4}, limits={"time": "10h"})["cost"]
    assert (cost["disks_hourly_usd"], cost["addresses_hourly_usd"]) == (round(disks / 730, 4), 0.02)
    assert round(24 * cost["requests_hourly_usd"], 2) == requests_a_day
    parts = sum(cost[f"{part}hourly_usd"] for part in ("", "disks_", "addresses_", "requests_"))
    assert (cost["total_hourly_usd"], cost["total_max_usd"]) == pytest.approx((parts, 10 * parts), abs=0.011)


@on_simulated
def test_a_launch_reads_the_prices_once_a_day_and_goes_on_without_them(user, cloud):
    user.spec("true")
    reading = "(user|anyone) GET .*/(services/.*/skus|retail/prices)"
    refusal = cloud.events.refuse(reading, 403)
    shown = user.run("up", code=2).err
    assert ("Today's prices could not be read" in shown, "trainctl's catalog" in shown) == (True, True)
    refusal.remove()
    assert "trainctl's catalog" not in user.run("up", code=2).err
    cloud.events.lines.clear()
    assert "trainctl's catalog" not in user.run("up", code=2).err
    assert not cloud.events.matching(reading)
