"""Follow docs/reference/harness.md in another project, with the package installed from a wheel."""

import re
import shlex

from .project import ROOT, Project


def test_the_example_works_as_written(tmp_path, torch_python, from_a_wheel):
    page = (ROOT / "docs/reference/harness.md").read_text(encoding="utf-8")
    project = Project(tmp_path, torch_python)
    project.variables["PYTHONPATH"] = str(from_a_wheel)
    del project.variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    name, code = re.search(r"Save this as `(.*?)`:\s+```python\n(.*?)```", page, re.S).groups()
    project.write(name, code)
    command = re.search(r"```sh\npython (.*)\n```", page)[1]

    run = project.finish(project.start(*shlex.split(command)))

    assert run.code == 0, run.output
    assert "2 passed" in run.output
    assert "ranks: torch 2.10" in run.output
