"""PyTorch's test helpers skip by leaving the process, with an exit code for each reason."""

from __future__ import annotations

import contextlib
import sys
import unittest
from collections.abc import Iterator


@contextlib.contextmanager
def as_skips() -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except SystemExit as leaving:
        common = sys.modules.get("torch.testing._internal.common_distributed")
        for skip in getattr(common, "TEST_SKIPS", {}).values():
            if skip.exit_code == leaving.code:
                raise unittest.SkipTest(skip.message) from None
        raise
