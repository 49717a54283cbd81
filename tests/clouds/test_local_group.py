"""A local group can be deleted by its supervisor and by several launchers at the same moment."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.local import Local
from trainctl.clouds.local.group import Group


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "home/local/run"
    for name in ("links", "node-0"):
        (folder / name).mkdir(parents=True)
    (folder / "supervisor.log").write_text("its last line")
    return folder


@pytest.fixture
def delete_before_listing(monkeypatch, folder):
    """Someone else deletes the whole group just before the given folder is listed."""
    scandir = os.scandir

    def arrange(listed):
        def late_scandir(path="."):
            if not isinstance(path, int) and os.path.normpath(path) == str(listed):
                monkeypatch.setattr(os, "scandir", scandir)
                shutil.rmtree(folder)
            return scandir(path)

        monkeypatch.setattr(os, "scandir", late_scandir)

    return arrange


@pytest.mark.parametrize("listed", [".", "links"])
def test_deleting_a_group_that_someone_else_is_deleting_is_no_error(folder, delete_before_listing, listed):
    delete_before_listing(folder / listed)
    Group(folder).delete()
    assert not folder.exists()


def test_the_tests_can_read_the_logs_of_a_group_that_is_deleting_itself(tmp_path, folder, delete_before_listing):
    assert Local(tmp_path).consoles() == "its last line"
    delete_before_listing(folder)
    assert Local(tmp_path).consoles() == ""


def test_the_tests_can_read_the_logs_when_one_is_deleted_after_it_was_listed(monkeypatch, tmp_path, folder):
    (deleted := folder / "node-0.log").touch()
    open_file = Path.open

    def late_open(path, *arguments, **options):
        if path == deleted:
            deleted.unlink()
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", late_open)
    assert Local(tmp_path).consoles() == "its last line"
