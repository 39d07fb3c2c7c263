"""A pytest plugin that writes each failing rank's traceback into the folder $TRACEBACKS."""

import hashlib
import os
import traceback
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except BaseException as error:
        if not type(error).__module__.startswith(("torch_overlay", "_pytest")):
            name = hashlib.sha256(item.nodeid.encode()).hexdigest()
            text = f"{item.nodeid}\n{traceback.format_exc()}"
            Path(os.environ["TRACEBACKS"], name).write_text(text)
        raise
