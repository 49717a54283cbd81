"""Replacing a framework's functions, and stepping aside where it is not as expected."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from trainctl.sdk.hooks import link

_installed: set[tuple[str, str]] = set()


def install(hook: str, module: Any) -> None:
    """Calls the function that `hook` names, once for each module. A hook that fails must not stop the job."""
    if (hook, module.__name__) in _installed:
        return
    _installed.add((hook, module.__name__))
    own_module, function = hook.split(".")
    try:
        getattr(importlib.import_module(f"trainctl.sdk.hooks.{own_module}"), function)(module)
    except Exception as error:
        link.warn(
            f"hook-{hook}", f"trainctl does not know this version of {module.__name__}, so it steps aside: {error}"
        )


def _wrapping(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return wrapped


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on, `wrapper` gets each call, with the original function as its first argument."""
    setattr(owner, name, _wrapping(getattr(owner, name), wrapper))


def wrapped(instance: Any, name: str, wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Wraps a method of one object for a while. That also reaches a subclass's own version of it."""
    return replaced(instance, name, _wrapping(getattr(instance, name), wrapper))


@contextlib.contextmanager
def replaced(instance: Any, name: str, value: Any) -> Iterator[None]:
    was_own, before = name in vars(instance), getattr(instance, name)
    setattr(instance, name, value)
    try:
        yield
    finally:
        if was_own:
            setattr(instance, name, before)
        else:
            delattr(instance, name)


def arguments_of(function: Any, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
    return inspect.signature(function).bind(*args, **kwargs)


def version_fault(name: str, version: str, oldest: tuple[int, int], first_unknown: int) -> str | None:
    """Returns a sentence if the version is outside the known range."""
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if oldest <= numbers < (first_unknown,):
        return None
    return f"trainctl knows {name} from {oldest[0]}.{oldest[1]} to {first_unknown - 1}.x, and the job has {version}."
