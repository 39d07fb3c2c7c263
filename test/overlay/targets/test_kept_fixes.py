"""What stays on an install when `revert` or a view leaves other fixes out."""

from ..installs import fingerprint

DDP = "torch/nn/parallel/distributed.py"
HSDP = "fsdp2-hsdp-partial-reduce"


def test_a_prerequisite_counts_through_a_fix_that_this_torch_does_not_need(install):
    install.succeed("apply", "--all")
    install.succeed("revert", "--safe", "--dry-run")
    install.succeed("revert", "fsdp2-mixed-grad-dtypes")
    states = install.states("--all")
    assert states[HSDP] == states["fsdp2-mixed-grad-dtypes"] == "needed"
    assert states["fsdp2-tied-weights"] == "applied" and "conflict" not in states.values()


def test_an_excluded_fix_keeps_such_a_prerequisite(install):
    before = fingerprint(install.site)
    install.succeed("apply", HSDP)
    install.succeed("revert", "--exclude", HSDP)
    assert install.states(HSDP)[HSDP] == "applied"
    install.succeed("revert")
    assert fingerprint(install.site) == before


def test_a_view_of_an_edited_install_keeps_no_fix_in_silence(install):
    install.succeed("apply", "fsdp2-dataclass", "ddp-two-forwards")
    with (install.site / DDP).open("a") as file:
        file.write("# a note\n")
    done = install.overlay("run", "--dry-run", "--exclude", "fsdp2-dataclass", "--", "true")
    assert done.returncode and "cannot leave fsdp2-dataclass out" in done.stderr
    done = install.succeed("run", "--dry-run", "--fix", "fsdp2-dataclass", "--", "true")
    assert "stay ON" in done.stderr and "`apply`: ddp-two-forwards." in done.stderr
