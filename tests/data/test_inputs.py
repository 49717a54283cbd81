import contextlib
import hashlib
import io
import tarfile

import pytest

from tests.simcloud.azure.access import READER
from tests.simcloud.web import Refusal, Response, Server
from tests.support.clouds import assert_nothing_left, on_azure, on_gcp
from tests.support.s3 import KEY, S3
from tests.support.user import write_files
from tests.support.waiting import until

SHOW = "cp -r $TRAINCTL_INPUT_DIR/. $TRAINCTL_OUTPUT_DIR"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with contextlib.closing(S3(tmp_path_factory.mktemp("s3"))) as started:
        yield started


@pytest.fixture
def web():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        (info := tarfile.TarInfo("inner/file")).size = 6
        tar.addfile(info, io.BytesIO(b"packed"))

    def answer(request):
        if request.path == "/huge":
            return Response(headers={"Content-Length": 10**15, "Connection": "close"})
        if request.path != "/x.tgz" or request.token != "t0ken":
            raise Refusal(401 if request.path == "/x.tgz" else 404, "no")
        return Response(buffer.getvalue())

    with contextlib.closing(Server(answer, [])) as server:
        server.archive = {"url": f"{server.url}/x.tgz", "secrets": "TOKEN", "extract": True}
        server.sha256 = hashlib.sha256(buffer.getvalue()).hexdigest()
        yield server


def test_every_kind_is_staged_before_setup_and_no_credential_reaches_the_job(user, s3, web):
    user.env |= KEY | {"TOKEN": "t0ken"}
    user.spec("cd $TRAINCTL_OUTPUT_DIR; mkdir d; echo -n earlier > d/%é.")
    earlier = user.up()["id"]
    user.run("model", "register", earlier, "d", "--name", "net")
    for key, data in {"set/a b%20é+.txt": b"a", "set/sub/empty": b"", "set-2/no": b"", "one": b"1"}.items():
        s3.store.put(key, data)
    inputs = {
        "folder": s3.location("set/"),
        "object": s3.location("one", sha256=hashlib.sha256(b"1").hexdigest()),
        "web": web.archive | {"sha256": web.sha256},
        "mine": "data",
        "run": f"run:{earlier}",
        "model": "model:net@1",
        "share": "nfs://10.0.0.2/export",
    }
    script = f"{SHOW}; test -z $S3_SECRET$TOKEN; test ! -e data"
    user.spec(script, {"data/x/y": "y"}, nodes=2, inputs=inputs, setup="test -e $TRAINCTL_INPUT_DIR/object")
    shown = user.run("up")
    assert "inputs.share" in shown.err
    assert shown.out.count("input 'folder': 0.0 MB staged") == 2
    assert user.download("--node", 1) == {
        "folder/a b%20é+.txt": b"a",
        "folder/sub/empty": b"",
        "object": b"1",
        "web/inner/file": b"packed",
        "mine/x/y": b"y",
        "run/d/%é.": b"earlier",
        "model/%é.": b"earlier",
    }


def test_a_resumed_run_has_the_same_version_and_a_purge_takes_the_copies(user):
    user.spec("echo -n $TRAINCTL_RUN_ID > $TRAINCTL_OUTPUT_DIR/file")
    first, second = user.up()["id"], user.up()["id"]
    user.run("model", "register", first, ".", "--name", "net")
    user.spec(SHOW, inputs={"model": "model:net", "single": f"run:{second}/file"})
    runs = [user.up()["id"]]
    user.run("model", "register", second, ".", "--name", "net")
    user.run("destroy", second, "--purge", "--yes")
    runs.append(user.json("resume", runs[0])["id"])
    assert user.download() == {"model/file": first.encode(), "single": second.encode()}
    for run in runs:
        assert list(user.home.glob("bucket/inputs/*"))
        user.run("destroy", run, "--purge", "--yes")
    assert not list(user.home.glob("bucket/inputs/*"))


def test_a_missing_input_is_refused_before_anything_is_made(user, s3, web):
    user.env |= KEY
    for source, cause in [
        (s3.location("nothing"), "does not exist"),
        (s3.location("x") | {"url": "s3://no-such-bucket/x"}, "does not exist"),
        (f"{web.url}/gone?signature=s3cret", "answers 404"),
        ("no-such-folder", "there is no 'no-such-folder'"),
        ("run:nobody", "There is no run"),
        ("model:nothing@1", "There is no model"),
        ("gcs://bucket/x", "Did you mean 'gs'?"),
        ("https://me:s3cret@example.org/x", "holds a login"),
    ]:
        user.spec("true", inputs={"data": source})
        said = user.run("up", code=2).err
        assert "inputs.data" in said
        assert cause in said
        assert "s3cret" not in said
    assert user.json("ls") == []


def test_a_wrong_checksum_and_too_little_disk_are_named(user, cloud, web):
    user.env["TOKEN"] = "t0ken"
    for source, cause in [(web.archive | {"sha256": "0" * 64}, web.sha256), (f"{web.url}/huge", "disk is too small")]:
        user.spec("echo ran", inputs={"data": source})
        status = user.up(code=1)
        assert (status["reason"], status["attempts"]) == ("input_failed", 0)
        assert cause in status["message"]
    assert_nothing_left(cloud)


def test_outputs_are_copied_while_the_job_runs_and_the_lowest_rank_wins(user, s3, tmp_path):
    user.env |= KEY
    script = f"""
        mkdir runs; echo -n early > runs/$NODE_RANK
        if [ $NODE_RANK = 1 ]; then until [ -e {tmp_path}/go ]; do sleep 0.1; done; fi
        echo -n $NODE_RANK > $TRAINCTL_OUTPUT_DIR/both
    """
    user.spec(script, nodes=2, outputs="runs", copy_outputs_to=s3.location("out/"))
    user.up("--detach")
    until(lambda: len(s3.files("out")) == 3)
    (tmp_path / "go").touch()
    user.run("wait")
    assert s3.files("out") == user.download() == {"runs/0": b"early", "runs/1": b"early", "both": b"0"}

    user.env["S3_SECRET"] = "wrong"
    status = user.up(code=1)
    assert (status["reason"], "s3://data/out" in status["message"]) == ("upload_failed", True)
    assert user.download()["runs/0"] == b"early"


def assert_staged_by_identity(user, cloud, place, role, grant):
    """`place` is a bucket of the team's that the user can use."""
    user.spec("echo -n theirs > $TRAINCTL_OUTPUT_DIR/file", cloud="local", copy_outputs_to=f"{place}/set")
    user.up()
    write_files(user.folder, {"data/x": "mine"})
    inputs = {"theirs": f"{place}/set", "mine": "data", "local": f"run:{user.json('status')['id']}"}
    user.spec(SHOW, inputs=inputs | {"share": "nfs://10.0.0.2/export"}, boot_image={"bake": False})
    (needed,) = [one for one in user.json("preview")["grants"] if one["scope"] == place]
    assert (needed["role"], "the input 'theirs'" in needed["description"]) == (role, True)
    assert (
        "disk is too small"
        in user.run("up", "-y", "--set=resources.disk=1", f"--set=inputs.mine={big(user)}", code=2).err
    )
    grant()
    calls = []
    cloud.events.on("node PUT .*/outputs/", lambda: calls.extend(cloud.compute.vms[0].machine.calls()))
    user.up()
    assert user.download() == {"theirs/file": b"theirs", "mine/x": b"mine", "local/file": b"theirs"}
    (mount,) = {tuple(call) for call in calls if call[0] == "mount"}
    assert (mount[4].split(",")[0], mount[5]) == ("ro", "10.0.0.2:/export")
    assert any("nfs-common" in call for call in calls)


def big(user):
    with (path := user.folder.parent / "sparse").open("wb") as file:
        file.truncate(2**31)
    return path


@on_gcp
@pytest.mark.long
def test_gcp_nodes_read_a_bucket_with_the_grant_that_the_preview_names(user, cloud):
    cloud.storage.buckets["team-data"] = {}
    (node,) = [one["email"] for one in cloud.of_kind("Account").values() if "-node-" in one["email"]]
    role = "roles/storage.objectViewer"
    binding = (
        "gcp:supplied:BucketIAMMember",
        {"member": f"serviceAccount:{node}", "role": role, "bucket": "team-data"},
    )
    assert_staged_by_identity(user, cloud, "gs://team-data", role, lambda: cloud.resources.update(supplied=binding))


@on_azure
@pytest.mark.long
def test_azure_nodes_read_a_container_with_the_grant_that_the_preview_names(user, cloud):
    place = f"az://{cloud.supply_bucket('teamdata', 'sets')}"
    (node,) = [one["principalId"] for one in cloud.of_kind("UserAssignedIdentity").values() if "-node-" in one["name"]]
    (scope,) = [path for path in cloud.of_kind("BlobContainer") if path.endswith("/sets")]
    assert_staged_by_identity(user, cloud, place, "Storage Blob Data Reader", lambda: cloud.grant(node, READER, scope))
