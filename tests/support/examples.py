"""The examples in stacks/."""

import shutil

import pytest

from tests.support.user import REPOSITORY


def copy_example(user, name):
    shutil.copytree(REPOSITORY / "stacks" / name, user.folder, dirs_exist_ok=True)


def what_it_lacks(spec):
    """One example reads a file that its user makes first."""
    return ["--set=inputs.data=make_data.py"] * (spec.parent.name == "incremental")


def assert_fitted(user, ranks):
    """Each framework's example fits the same linear model."""
    files = user.download()
    assert sorted(files) == [f"weights-{rank}.txt" for rank in range(ranks)]
    (weights,) = set(files.values())
    assert list(map(float, weights.split())) == pytest.approx(range(8), abs=0.01)
