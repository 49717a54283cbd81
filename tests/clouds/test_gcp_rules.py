"""Rules from Google's documents that a first run would meet."""

import dataclasses
import gzip
import json
import re

import pytest

from tests.support.clouds import NO_PYTORCH, assert_nothing_left, on, on_gcp
from tests.support.waiting import until
from trainctl.clouds.gcp import credentials
from trainctl.errors import CloudError, StorageError
from trainctl.store.bucket import Bucket
from trainctl_infra.gcp.names import WorkspaceNames

STOCK_OUT = ("", "The zone does not have enough resources available to fulfill the request.")


@on("gcp", with_workspace=False)
def test_a_strict_organisation_in_a_region_without_scheduler_after_an_earlier_workspace(user, cloud):
    cloud.blocked_roles.add(WorkspaceNames(cloud.project, "us-east5").role_id("node"))
    late = cloud.events.refuse("provider create IAMMember", 400, "Service account x@y.com does not exist.", times=1)
    cloud.organisation.policies = {
        "compute.requireShieldedVm": {"booleanPolicy": {"enforced": True}},
        "gcp.resourceLocations": {"listPolicy": {"allowedValues": ["in:us-locations"]}},
    }
    user.workspace({"lost_after": "5s"}, gcp={"region": "us-east5", "secure_boot": True})
    user.env |= {"TOKEN": "s3cret", "PULUMI_DIY_BACKEND_ZSTD": "true"}
    user.spec("echo ${#TOKEN}; sleep 1000", secrets="TOKEN", resources={"gpus": "v100"})
    calls = []
    cloud.events.on(
        "user POST .*/stop", lambda: calls.extend(next(iter(cloud.compute.builders.values())).machine.calls())
    )
    user.up("--detach")
    until(lambda: user.logs() == ["6"])
    installed = " ".join(word for call in calls if call[0] == "apt-get" for word in call)
    assert ("linux-modules-nvidia-580-server-" in installed, "linux-headers" in installed) == (True, False)
    assert ["snap", "refresh", "--hold"] in calls
    assert ([timer["region"] for timer in cloud.scheduler.timers()], late.fired) == (["us-east4"], 1)
    user.run("extend", "--time", "1h")
    roles = set(cloud.of_kind("IAMCustomRole"))
    user.run("workspace", "up", "--cloud", "gcp", "--yes")
    assert set(cloud.of_kind("IAMCustomRole")) == roles
    user.run("destroy", "--yes")
    assert_nothing_left(cloud)


@on_gcp
def test_a_policy_that_could_not_be_read_gets_its_message_from_the_refusal(user, cloud):
    cloud.organisation.policies["compute.requireShieldedVm"] = {"booleanPolicy": {"enforced": True}}
    cloud.organisation.is_readable = False
    user.spec("true")
    assert "Set 'secure_boot: true'" in user.up(code=1)["message"]


@on_gcp
def test_the_builder_tries_other_zones_and_machines(user, cloud):
    cloud.compute.not_offered |= {(f"us-central1-{zone}", "e2-standard-4") for zone in "ac"}
    cloud.compute.builder_errors["us-central1-b"] = STOCK_OUT
    user.spec("true", boot_image=NO_PYTORCH)
    shown = user.run("image", "bake", "--yes").err
    tried = re.findall(r"could not be a (\S+) in (\S+)\.", shown)
    assert tried == [("e2-standard-4", "us-central1-b"), ("n2-standard-4", "us-central1-b")]
    assert len(cloud.baked) == 2
    assert_nothing_left(cloud)


@on_gcp
def test_a_gzipped_input_names_its_cause_at_once(user, cloud):
    name = next(name for name in cloud.storage.buckets if not name.endswith("-state"))
    blob = cloud.storage.put("user", name, "data/train.csv", gzip.compress(b"1,2\n" * 100), "text/csv")
    cloud.storage.buckets[name]["data/train.csv"] = dataclasses.replace(blob, is_gzipped=True)
    user.workspace({"input_patience": "1h"})
    user.spec("true", inputs={"data": f"gs://{name}/data"})
    status = user.up(code=1)
    assert (status["reason"], "Content-Encoding: gzip" in status["message"]) == ("input_failed", True)


@on_gcp
def test_a_throttled_loser_of_a_race_has_lost_and_not_failed(cloud, monkeypatch):
    for name, value in cloud.endpoints.items():
        monkeypatch.setenv(name, value)
    bucket = Bucket.gcs(next(iter(cloud.storage.buckets)), lambda: cloud.iam.token("user"))
    assert bucket.create("slot", b"{}")
    cloud.events.refuse("user PUT", 429)
    assert not bucket.create("slot", b"{}")
    with pytest.raises(StorageError):
        bucket.create("free", b"{}")


def test_pulumi_gets_the_launchers_credentials_and_requests_name_their_quota_project(tmp_path, monkeypatch):
    login = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
    (own := tmp_path / "application_default_credentials.json").write_text(json.dumps(login | {"quota_project_id": "q"}))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))  # Google's library would run a gcloud that it finds
    monkeypatch.setattr(credentials, "_signed_in", credentials._signed_in.__wrapped__)
    assert credentials.engine_variables() == {"GOOGLE_APPLICATION_CREDENTIALS": str(own)}
    assert credentials.headers() == {"x-goog-user-project": "q"}
    monkeypatch.setenv("GOOGLE_CREDENTIALS", key := json.dumps(login | {"quota_project_id": "other"}))
    assert (credentials.engine_variables(), credentials.headers()) == (
        {"GOOGLE_CREDENTIALS": key},
        {"x-goog-user-project": "other"},
    )
    monkeypatch.setenv("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "ml@acme.iam.gserviceaccount.com")
    with pytest.raises(CloudError, match="--impersonate-service-account ml@"):
        credentials.engine_variables()


def test_cpu_nodes_migrate_and_a_shared_vpc_has_its_grant_named(cli):
    with open("spec.yaml", "w") as spec, open("trainctl.workspace.yaml", "w") as workspace:
        spec.write("{cloud: gcp, run: torchrun x, resources: {machine: n2-standard-8, nodes: 2}}")
        workspace.write("gcp: {subnet: projects/acme-host/regions/us-central1/subnetworks/ml}")
    found = cli("preview", "--json").json()
    (template,) = (one["inputs"] for one in found["resources"] if one["type"].endswith(":InstanceTemplate"))
    assert (template["scheduling"]["onHostMaintenance"], "resourcePolicies" in template) == ("MIGRATE", True)
    assert any("acme-host" in note and "@cloudservices" in note for note in found["notes"])
