"""A process under `run` whose view is taken away, and the compiler's caches under a view."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from torch_overlay.targets.view import guards, startup, views

from ..installs import write_fix

SEES = "import torch._local as added; print(added.ADDED)"


@pytest.fixture
def run(install, patches, tmp_path):
    """Call with a shell script, to run on a torch that is empty but for an added package."""
    (install.site / "torch/__init__.py").unlink(missing_ok=True)
    (install.site / "torch/__init__.py").touch()

    def call(script, **variables):
        variables["TORCH_OVERLAY_CACHE"] = str(tmp_path / "cache")
        (tmp_path / "job").write_text(script)
        words = ("run", "--patches", patches, "--fix", "second", "--", "sh", tmp_path / "job")
        return install.overlay(*words, env=variables)

    return call


def python(script):
    return f"python -c {shlex.quote(script)}"


def test_a_running_process_outlasts_the_cache(run):
    clean = "import os, shutil; shutil.rmtree(os.environ['TORCH_OVERLAY_CACHE'])"
    done = run(python(f"{clean}; {SEES}; import inspect; print(inspect.getsource(added))"))
    assert done.stdout == "1\nADDED = 1\n\n", done.stderr


@pytest.mark.parametrize("lost", ["", "views/*/files/torch/_local", f"views/*/{startup.MANIFEST}"])
def test_the_next_process_stops(run, lost):
    done = run(
        f'rm -r "$TORCH_OVERLAY_CACHE"/{lost}; python -c "print(2)"; {python("import torch")}'
    )
    assert (done.returncode, done.stdout) == (1, "2\n")
    assert "NOT patching torch" in done.stderr and "clean" in done.stderr


IN_A_CHILD = (
    "import os, subprocess, sys; "
    f"subprocess.run([sys.executable, '-c', {SEES!r}], env=dict(os.environ, PYTHONPATH='src'))"
)


@pytest.mark.parametrize(
    "script",
    [
        f"PYTHONPATH=src {python(SEES)}",
        f"export PYTHONPATH=src PYTHONWARNINGS=ignore; {python(SEES)}",
        f"unset PYTHONPATH; PYTHONOPTIMIZE=2 {python(SEES)}",
        python(IN_A_CHILD),
    ],
)
def test_a_process_whose_path_was_replaced_is_patched(run, install, script):
    done = run(script)
    assert done.stdout == "1\n" and "so torch is patched" in done.stderr, done.stderr
    assert subprocess.run([install.python, "-c", SEES], capture_output=True).returncode == 1


def test_it_stops_if_the_view_has_lost_a_part_too(run):
    done = run(f'rm "$TORCH_OVERLAY_CACHE"/views/*/torch.py; PYTHONPATH= {python("import torch")}')
    assert done.returncode == 1 and "NOT patching torch" in done.stderr


def test_a_real_torch_is_patched_after_the_path_was_replaced(real_install, patches, tmp_path):
    (tmp_path / "job").write_text(f"export PYTHONPATH=src\n{python(SEES)}")
    done = real_install.succeed("run", "--patches", patches, "--", "sh", tmp_path / "job")
    assert done.stdout == "1\n"


@pytest.mark.parametrize("start", ["", "PYTHONPATH=src"])
@pytest.mark.parametrize("is_set", [False, True])
def test_bytecode_stays_where_the_user_has_it(run, tmp_path, start, is_set):
    prefix = str(tmp_path / "bytecode") if is_set else ""
    script = python("import sys, torch; print(sys.pycache_prefix or '')")
    assert run(f"{start} {script}", PYTHONPYCACHEPREFIX=prefix).stdout == f"{prefix}\n"


def test_an_inner_run_does_not_lead_back_to_the_outer_view(run, install, tmp_path):
    (tmp_path / "inner").write_text(f"PYTHONPATH=src {python(SEES)}")
    inner = [sys.executable, "-m", "torch_overlay", "run", "--stock", "--python", install.python]
    done = run(shlex.join(map(str, [*inner, "--", "sh", tmp_path / "inner"])))
    assert "No module named 'torch._local'" in done.stderr


def test_a_process_that_nothing_leads_back_is_told(run):
    done = run(f"PYTHONPATH=src PYTHONPYCACHEPREFIX= {python('pass')}")
    assert "torch_may_NOT_be_patched" in done.stderr


def test_nothing_of_that_shows_while_the_view_is_there(run):
    done = run(python("import sys, warnings; print(sys.warnoptions)"))
    assert done.stdout == "[]\n" and "NOT" not in done.stderr


@pytest.mark.skipif(os.getuid() != 0 or not shutil.which("python3", path=os.defpath), reason="root")
def test_a_user_who_cannot_read_the_view_is_stopped(tmp_path):
    tmp_path.chmod(0o700)
    view = views.create(tmp_path, {"torch/added.py": b""}, tmp_path / "views")
    variables = guards.added_to(views.environment(view, {"PATH": os.defpath}))
    command = ["python3", "-c", "import torch"]
    done = subprocess.run(command, env=variables, cwd="/", user=65534, capture_output=True)
    assert done.returncode == 1 and b"closed to this user" in done.stderr


def test_each_view_has_a_compiler_cache_of_its_own(torch_python, release_sources, tmp_path):
    script = "from torch._inductor.codecache import torch_key; print(torch_key().hex())"
    keys = [subprocess.check_output([torch_python, "-c", script])]
    for value in (1, 2):
        edit = ("import functools\n", f"import functools\nCHANGED = {value}\n")
        edits = {"torch/_inductor/lowering.py": edit}
        write_fix(tmp_path / "own", "lowering", release_sources("2.10"), edits)
        run = [sys.executable, "-m", "torch_overlay", "run", "--python", torch_python]
        options = ["--patches", tmp_path / "own", "--fix", "lowering"]
        keys.append(subprocess.check_output([*run, *options, "--", "python", "-c", script]))
    assert len(set(keys)) == 3
