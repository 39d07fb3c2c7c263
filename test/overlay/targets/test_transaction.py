"""Stops the real `apply` and `revert` at each write in turn."""

import itertools
import resource
import signal

import pytest

from torch_overlay import cli

from ..installs import DDP, fingerprint
from .stops import fill_the_disk, kill, stopped_at


def contents(site):
    return {p: entry is True or entry[:2] for p, entry in fingerprint(site).items()}


@pytest.mark.parametrize("fault", [kill, fill_the_disk])
@pytest.mark.parametrize("command", ["apply", "revert"])
def test_a_stop_at_any_write_loses_nothing(install, patches, capfd, command, fault):
    def argv(name):
        return [name, "first", "second", f"--patches={patches}", f"--python={install.python}"]

    stock = fingerprint(install.site)
    unpatched = contents(install.site)
    assert cli.main(argv("apply")) == 0
    patched = contents(install.site)
    said = set()
    for number in itertools.count(1):
        assert cli.main(argv("apply" if command == "revert" else "revert")) == 0
        code = stopped_at(number, fault, argv(command))
        if code is None:
            break
        assert code in ((-signal.SIGKILL,) if fault is kill else (0, 2))
        left = contents(install.site)
        capfd.readouterr()
        assert cli.main(argv("status")) == 0
        message = capfd.readouterr().err
        assert contents(install.site) in (unpatched, patched), number
        assert left in (unpatched, patched) or "recovered" in message
        said |= {word for word in ("undid", "finished") if word in message}
        assert cli.main(argv("revert")) == 0
        assert fingerprint(install.site) == stock, number
    assert number > 15
    assert said >= ({"undid", "finished"} if fault is kill else {"finished"})


def test_a_write_that_is_cut_short_is_undone(install):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    before = fingerprint(install.site)
    done = install.overlay("apply", preexec_fn=limit)
    assert done.returncode == 2 and "Nothing was changed" in done.stderr
    assert fingerprint(install.site) == before


def kill_once_committed(install, patches):
    argv = ["apply", "first", f"--patches={patches}", f"--python={install.python}"]
    for number in itertools.count(1):
        assert stopped_at(number, kill, argv) == -signal.SIGKILL
        if (install.site / ".torch-overlay/committed.json").exists():
            return
        assert cli.main(["status", *argv[1:]]) == 0


def test_an_interrupted_apply_is_not_finished_on_an_upgraded_torch(
    install, patches, release_sources
):
    kill_once_committed(install, patches)
    install.put(release_sources("2.13"))
    assert "undid" in install.succeed("status").stderr
    assert (install.site / DDP).read_bytes() == (release_sources("2.13") / DDP).read_bytes()
    assert not install.untrue_record_rows()


def test_an_interrupted_apply_is_not_finished_over_an_edit(install, patches):
    kill_once_committed(install, patches)
    install.edit(DDP, "import copy\n", "import copy  # mine\n")
    assert "edited since" in install.refuse("status", code=1)
