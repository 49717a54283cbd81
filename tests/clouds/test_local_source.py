"""Local runs execute a copy of trainctl, which all runs of one version share."""

import io
import zipfile

import pytest

from trainctl.clouds.local import source
from trainctl.records import keys
from trainctl.store.bucket import Bucket, in_parallel


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINCTL_HOME", str(tmp_path / "home"))
    bucket = Bucket.folder(tmp_path / "bucket")
    for version in ("old", "new"):
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            for number in range(50):
                archive.writestr(f"trainctl/{number}.py", version)
        bucket.put(keys.agent(version), data.getvalue())
    return bucket


def test_launches_at_the_same_moment_get_one_whole_copy_and_an_upgrade_leaves_it_alone(bucket):
    def unpack(_):
        copy = source.unpacked(bucket, "old")
        return copy, len(list(copy.glob("trainctl/*.py")))

    ((old, files),) = set(in_parallel(unpack, range(8)))
    new = source.unpacked(bucket, "new")
    assert files == 50
    assert [(copy / "trainctl/0.py").read_text() for copy in (old, new)] == ["old", "new"]
    assert set(old.parent.iterdir()) == {old, new}


def test_a_copy_that_could_not_be_unpacked_is_not_kept(bucket, tmp_path):
    bucket.put(keys.agent("damaged"), b"no zip")
    with pytest.raises(zipfile.BadZipFile):
        source.unpacked(bucket, "damaged")
    assert not list((tmp_path / "home/agents").iterdir())
