"""A module of ours with one of its waits removed."""

import inspect
import sys
import types


def without(module, statement):
    source = inspect.getsource(module)
    assert source.count(statement) == 1, f"{module.__name__} no longer has exactly one {statement!r}"
    faulty = sys.modules[f"faulty_{module.__name__}"] = types.ModuleType(f"faulty_{module.__name__}")
    exec(source.replace(statement, "pass"), vars(faulty))
    return faulty
