import subprocess

from .project import ROOT


def test_a_short_soak(torch_python):
    command = [ROOT / "scripts/soak-harness", "--tests=42", f"--python={torch_python}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "42 of 42 outcomes are right" in done.stdout
