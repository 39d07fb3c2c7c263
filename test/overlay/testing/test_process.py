"""Nothing outlives pytest, however it ends."""

import os
import signal
from pathlib import Path

import pytest

from .project import PLUGIN, Project, eventually, is_running


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_ranks_and_their_children_die_with_pytest(tmp_path, torch_python, how):
    project = Project(tmp_path, torch_python, "lingering")
    # A shell starts background jobs with SIGINT ignored, and Python would leave it so.
    project.write("conftest.py", "import signal\nsignal.signal(2, signal.default_int_handler)\n")
    earlier = set(Path("/dev/shm").iterdir())  # Process ids come round again.
    with project.start("-m", "pytest", *PLUGIN) as process:
        try:
            eventually(lambda: len(list(project.folder.glob("pids-*"))) == 2)
            pids = f"{project.read('pids-0')} {project.read('pids-1')}".split()
            assert [is_running(pid) for pid in pids] == [True] * 4
        finally:
            os.kill(process.pid, how)
        run = project.finish(process)
    assert run.code == (pytest.ExitCode.INTERRUPTED if how == signal.SIGINT else -how)
    eventually(lambda: not any(map(is_running, pids)), seconds=20)
    assert list(project.temporary.iterdir()) == []
    left = {file for pid in pids for file in Path("/dev/shm").glob(f"__KMP_*_LIB_{pid}_*")}
    assert left <= earlier
