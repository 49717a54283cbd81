"""The examples that fit the same linear model, each with its own framework."""

import shutil

import pytest

from tests.support.user import REPOSITORY


def copy_example(user, name):
    shutil.copytree(REPOSITORY / "stacks" / name, user.folder, dirs_exist_ok=True)


def assert_fitted(user, ranks):
    files = user.download()
    assert sorted(files) == [f"weights-{rank}.txt" for rank in range(ranks)]
    (weights,) = set(files.values())
    assert list(map(float, weights.split())) == pytest.approx(range(8), abs=0.01)
