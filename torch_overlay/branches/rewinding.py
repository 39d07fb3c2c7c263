"""Drops some of the commits that a work tree of ours has made, and keeps the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer


def drop(git: Git, span: Sequence[str], is_unwanted: Callable[[str], bool]) -> list[str]:
    """`is_unwanted` gets each message. Returns a note for each other commit that fits no more."""
    options = ("-z", "--reverse", "--no-show-signature", "--format=%H%n%B")
    git = replace(git, settings={**git.settings, **committer.NO_HOOKS, "rerere.enabled": "false"})
    notes, is_rewound = [], False
    for entry in git.fields("log", *options, *span, "--"):
        commit, _, message = entry.partition("\n")
        if is_unwanted(message):
            if not is_rewound:
                git.run("reset", "-q", "--hard", f"{commit}^")
            is_rewound = True
        elif is_rewound and git.attempt("cherry-pick", commit).returncode:
            git.run("reset", "-q", "--hard")
            notes.append(f"commit {commit[:10]} is dropped: it was built on what is skipped")
    return notes
