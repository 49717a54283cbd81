"""Removing a safeguard from the product, to see that a test notices."""

import inspect
import textwrap


def mutate(monkeypatch, function, right, wrong):
    source, names = textwrap.dedent(inspect.getsource(function)), dict(function.__globals__)
    assert source.count(right) == 1
    exec(source.replace(right, wrong), names)
    monkeypatch.setattr(function, "__code__", names[function.__name__].__code__)


def seeds(count, likely=None):
    """The seeds below `count`. One that is known to show the fault goes first, which saves searching for it."""
    return sorted(range(count), key=lambda seed: seed != likely)
