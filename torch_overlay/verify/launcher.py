"""Starts pytest in the target's interpreter. Arguments: a JSON file of settings, then pytest's."""

from __future__ import annotations

import json
import sys
from typing import Any


class Selection:
    """Keeps the tests that the patterns select."""

    def __init__(self, patterns: list[str]) -> None:
        self.patterns = tuple(patterns)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        from torch_overlay.patchset.fixes import selects

        items[:] = [item for item in items if selects(self.patterns, item.nodeid)]


def main() -> int:
    if sys.version_info[:2] < (3, 10):  # noqa: UP036 - this runs in the target
        sys.exit(f"the suite needs Python 3.10 or later, and this is {sys.version.split()[0]}")
    with open(sys.argv[1], encoding="utf-8") as file:
        settings = json.load(file)
    sys.path.append(settings["spares"])
    import pytest

    return pytest.main(sys.argv[2:], plugins=[Selection(settings["patterns"])])


if __name__ == "__main__":
    sys.exit(main())
