from tests.support.clouds import on_every_cloud
from tests.support.jobs import job
from trainctl.records.models import Version
from trainctl.store.bucket import Bucket, in_parallel
from trainctl.store.models import ModelStore

SAVES = """
    echo '{"accuracy": 0.5}' >> $TRAINCTL_METRICS_FILE
    cd $TRAINCTL_OUTPUT_DIR; mkdir -p final/sub; echo w > final/weights; echo c > 'final/sub/con fig%é.'; echo n > notes
"""


def fetched(user, model):
    into = user.folder / model
    return {name: (into / name).read_text() for name in user.json("model", "download", model, "-o", into)["files"]}


@on_every_cloud
def test_versions_are_numbered_and_aliased_and_outlive_their_run(user, cloud):
    user.spec(SAVES)
    run_id = user.up()["id"]
    first = user.json(
        "model", "register", run_id, "final/", "--name", "net", "--alias", "production", "--meta", "a=b=c"
    )
    assert (first["version"], first["run"], first["metadata"], first["metrics"]) == (
        1,
        run_id,
        {"a": "b=c"},
        {"accuracy": 0.5},
    )
    racing = [user.start("model", "register", run_id, "notes", "--name", "net", "--json") for _ in range(2)]
    assert sorted(one.finish().json()["version"] for one in racing) == [2, 3]
    user.run("destroy", "--purge", "--yes")

    assert fetched(user, "net@production") == {"weights": "w\n", "sub/con fig%é.": "c\n"}
    assert fetched(user, "net") == {"notes": "n\n"}
    user.run("model", "alias", "net@v2", "production")
    assert [(one["version"], one["aliases"]) for one in user.json("model", "ls")] == [
        (3, []),
        (2, ["production"]),
        (1, []),
    ]
    assert user.json("model", "show", "net@1") == first | {"aliases": []}
    assert "1 model(s)" in user.run("workspace", "destroy", "--cloud", cloud.name, "--yes", code=2).err


def test_mistakes_are_named_and_register_nothing(user):
    user.spec(SAVES)
    register = ("model", "register", user.up()["id"])
    assert "Give final or notes" in user.run(*register, "fina", "--name", "net", code=2).err
    assert "cannot be a model's name" in user.run(*register, ".", "--name", "../runs", code=2).err
    assert "already means a version" in user.run(*register, ".", "--name", "net", "--alias", "7", code=2).err
    assert user.json("model", "ls") == []
    assert len(user.json(*register, ".", "--name", "network")["files"]) == 3
    assert "Did you mean 'network'?" in user.run("model", "show", "netwrk", code=2).err
    assert "a number up to 1" in user.run("model", "show", "network@2", code=2).err
    next(user.home.glob("bucket/models/network/files/*/notes")).unlink()
    assert "is damaged: notes" in user.run("model", "download", "network", "-o", "out", code=3).err


def test_writers_who_saw_the_same_versions_get_different_numbers(tmp_path, monkeypatch):
    store = ModelStore(Bucket.folder(tmp_path), "net")
    monkeypatch.setattr(store, "numbers", list)
    drafts = [Version("net", 0, 0, "alice", job().id, ".", store.new_folder(), (), {}, {}) for _ in range(8)]
    assert sorted(version.number for version in in_parallel(store.add, drafts)) == list(range(1, 9))
