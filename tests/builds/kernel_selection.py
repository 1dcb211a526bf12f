"""A pytest plugin that selects the tests of the C kernels, whatever their names and paths.

A kernel test requests the `isa` fixture, or calls `use_isa` to compare instruction sets.
"""

import inspect
import re

KERNEL_TEST_PATTERN = re.compile(r"def test\w*\([^)]*\bisa\b|\buse_isa\b")


def pytest_addoption(parser):
    parser.addoption("--isa", help="run the `isa` fixture with this instruction set only")
    parser.addoption("--frozen", action="store_true", help="also open the frozen indexes")


def is_frozen_index_test(path, config):
    return config.getoption("frozen") and path.name.startswith("test_frozen")


def pytest_ignore_collect(collection_path, config):
    """Do not import other test modules: an emulated platform lacks their dependencies."""
    if collection_path.match("test_*.py") and not is_frozen_index_test(collection_path, config):
        return not KERNEL_TEST_PATTERN.search(collection_path.read_text(encoding="utf-8")) or None
    return None


def is_selected(item, config):
    if "isa" in item.fixturenames:
        return config.getoption("isa") in (None, item.callspec.params["isa"])
    return is_frozen_index_test(item.path, config) or "use_isa" in inspect.getsource(item.function)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item, config)])
    items[:] = [item for item in items if is_selected(item, config)]
