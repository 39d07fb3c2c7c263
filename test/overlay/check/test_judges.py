"""What tells a master copy from another parameter, and a checkpoint's part from a lost key."""

import pytest

from torch_overlay.check import checkpoint_faults, model_faults
from torch_overlay.jobs.trials import Note, Trial

SIZES = {"weight": 64, "bias": 8}


@pytest.mark.parametrize(
    ("loose_shapes", "not_updated"),
    [
        ([[]], ["weight", "bias"]),
        ([[30, 8]], ["weight", "bias"]),
        ([[8, 8]], ["bias"]),
        ([[8, 8], [8]], []),
        ([[72]], []),
        ([[36]], []),  # a rank's share
        ([[1, 32], [4]], []),
    ],
)
def test_master_copies_excuse_only_what_they_can_hold(loose_shapes, not_updated):
    content = {
        "strays": dict.fromkeys(SIZES, (1, 1.0, 1.0, 1.0, 1e-7)),
        "stray_sizes": [[size, [name]] for name, size in SIZES.items()],
        "loose_shapes": loose_shapes,
        "untied": [],
        "has_stale": True,
    }
    trial = Trial("checked", world=2, notes=(Note("parameters", 0, 1, content),))
    assert [each.parameter for each in model_faults.find(trial)] == not_updated


@pytest.mark.parametrize(
    ("loaded", "lacking", "is_found"),
    [
        ("app", "ema/0.weight", False),
        ("run/app", "lr_scheduler/last_epoch", False),
        ("optimizers", "critic/param_groups/0/lr", False),
        ("app/model", "0.weight", True),
        ("app", "loader/position", True),
        ("optimizer", "state/0.weight/exp_avg", True),
        ("optimizer", "param_groups/0/lr", True),
        ("app/optimizer/state", "scheduler/exp_avg", True),
    ],
)
def test_a_load_may_leave_out_a_whole_part(loaded, lacking, is_found):
    unread = {"key": [f"{loaded}/{lacking}".split("/"), len(loaded.split("/"))]}
    trial = Trial("checked", notes=(Note("load", 0, 0, {"checkpoint": "", "unread": unread}),))
    assert bool(list(checkpoint_faults.find(trial))) == is_found


def test_only_keys_that_the_resumed_start_alone_drops_are_found():
    def dropped(*keys, is_resumed):
        return Note(
            "dropped", 0, 0, {"keys": keys, "taken": [], "line": "", "is_resumed": is_resumed}
        )

    notes = dropped("head", is_resumed=False), dropped("head", "adapter", is_resumed=True)
    found = checkpoint_faults.find(Trial("checked", notes=notes))
    assert [each.parameter for each in found] == ["adapter"]
