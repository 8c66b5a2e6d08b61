"""Starts a worker. It is run by path, under an interpreter in which xbench is not installed."""

import importlib.util
import os
import sys


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("a worker needs Python 3.10 or newer, and this is " + sys.version.split()[0])
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    # Load this one package by location. Its parent folder may hold another Python's NumPy.
    spec = importlib.util.spec_from_file_location(
        "xbench", os.path.join(os.path.dirname(here), "__init__.py")
    )
    assert spec and spec.loader
    sys.modules["xbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["xbench"])
    server = importlib.import_module("xbench.worker.server")
    serve = server.serve_by_exec if "round" in sys.argv[2:] else server.serve
    serve(int(sys.argv[1]))  # the descriptor of its socket


if __name__ == "__main__":
    main()
