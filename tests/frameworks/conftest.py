import pytest

from tests.support.frameworks import python_without

SCIPY = ("scipy", "sklearn", "scikit_learn")


@pytest.fixture
def only_lightning(user, tmp_path):
    """The job's Python lacks what Lightning does not need. The tests of the examples have it all."""
    user.env["PATH"] = f"{python_without(tmp_path / 'python', *SCIPY, 'transformers')}:{user.env['PATH']}"


@pytest.fixture
def only_transformers(user, tmp_path):
    user.env["PATH"] = f"{python_without(tmp_path / 'python', *SCIPY)}:{user.env['PATH']}"
