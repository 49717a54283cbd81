"""Every Python that the tests start runs this first.

It refuses and records any use of a host other than loopback. It also saves work that thousands of short processes would
repeat: collecting garbage among imports, and compiling the same source again.
"""

import _imp
import atexit
import contextlib
import gc
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader

_compile = SourceFileLoader.source_to_code


def _is_loopback(host):
    import ipaddress

    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def _audit(event, arguments):
    if event not in {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"}:
        return
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not _is_loopback(host):
        with open(os.environ.get("TESTS_BREACHES", os.devnull), "a") as breaches:
            breaches.write(f"{sys.argv[:2]} tried to reach {host}\n")
        raise OSError(f"Tests may talk to loopback only, not to {host}.")


def _compile_once(loader, data, path, *arguments, **options):
    """Each node unpacks its own copy of the agent, so Python's cache, which goes by path, never has it."""
    folder = os.environ.get("TESTS_BYTECODE")
    if not folder or not isinstance(data, bytes) or sys.flags.optimize or options.get("_optimize", -1) != -1:
        return _compile(loader, data, path, *arguments, **options)
    cached = f"{folder}/{_imp.source_hash(0, data).hex()}-{len(data)}-{sys.hexversion}"
    with contextlib.suppress(OSError), open(cached, "rb") as file:
        code = marshal.loads(file.read())
        _imp._fix_co_filename(code, os.fspath(path))
        return code
    code = _compile(loader, data, path, *arguments, **options)
    with contextlib.suppress(OSError):
        with open(partial := f"{cached}.{os.urandom(8).hex()}", "wb") as file:
            file.write(marshal.dumps(code))
        os.replace(partial, cached)
    return code


def _exec_compiled_once(text, *namespaces):
    exec(_compile_once(None, text.encode(), "<string>"), *namespaces)


def _create_module(loader, spec):
    """`dataclasses` compiles each method that it makes, which is a sixth of an agent's start."""
    if spec.name != "dataclasses":
        return None
    module = type(sys)(spec.name)
    module.exec = _exec_compiled_once
    return module


sys.addaudithook(_audit)
SourceFileLoader.create_module = _create_module
SourceFileLoader.source_to_code = _compile_once
# With Python's defaults, the collector takes a third of the time that PyTorch needs to start and to exit.
gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
