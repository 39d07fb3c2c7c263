import json

import pytest

from ..installs import overlay
from ..jobs.sandboxes import leave_to_write


@pytest.fixture(scope="session")
def check(torch_python, tmp_path_factory):
    """Runs `check` in a new folder, and gives its JSON with the exit `code` and that `folder`."""

    def call(*args, python=torch_python):
        folder = tmp_path_factory.mktemp("check")
        variables = {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
        options = ["--python", python, *leave_to_write(), "--json", "--logs", folder]
        done = overlay("check", *options, *args, env=variables, cwd=folder)
        assert done.stdout, done.stderr
        found = json.loads(done.stdout)
        assert done.returncode == (1 if found["findings"] else 2 if found["incomplete"] else 0)
        return found | {"code": done.returncode, "folder": folder}

    return call
