"""Turn what the ranks did in a phase into one outcome and its explanation. Pure."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from .. import ranks
from ..ranks.protocol import Outcome, Phase, Result
from ..ranks.supervisor import STOPPING, Round

HARNESS_FRAME = re.compile(rf'  File "{re.escape(ranks.__path__[0])}/rank\.py"')
PYTEST_FRAME = re.compile(r'  File ".*/(?:_pytest|pluggy)/')


class RankCrashed(Exception):
    """A rank's process ended in the middle of a test."""


class RanksTimedOut(Exception):
    """Some rank did not finish in time."""


class RanksDisagree(Exception):
    """Some ranks skipped and others did not."""


class RankFailed(Exception):
    """Stands in the parent for an exception that was raised in a rank."""


@dataclass(frozen=True)
class Failure:
    """One distinct thing that went wrong."""

    title: str
    message: str  # "ExceptionType: text"
    detail: str = ""  # shown if there is no result, which has pytest's own account
    result: Result | None = None
    error: type[Exception] = RankFailed


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(ranks)]
    return f"rank {numbers[0]}" if len(numbers) == 1 else f"ranks {', '.join(numbers)}"


def failures(round_: Round, threads: Sequence[str] = ()) -> list[Failure]:
    """List what went wrong, the cause first. Empty if all ranks passed or all skipped.

    ``threads`` are those that ran beside pytest's own when the ranks were forked.
    """
    results = round_.results
    stopped = round_.having(*STOPPING)
    causes = [rank for rank in stopped if not results[rank].is_echo]
    skipped = round_.having(Outcome.SKIPPED)
    found = []
    if skipped and len(skipped) < round_.size:
        found.append(_disagreement(round_, skipped))
    elif round_.timeout is not None:
        found.append(_hang(round_, threads))
    elif not causes:
        causes = stopped
    # An expected failure on one rank must not hide an unexpected one on another.
    causes.sort(key=lambda rank: results[rank].outcome is Outcome.XFAILED)
    groups = _group(causes, lambda rank: (results[rank].message, _location(results[rank])))
    return [_failure(round_, ranks, first=ranks is groups[0]) for ranks in groups] + found


def _failure(round_: Round, ranks: list[int], first: bool) -> Failure:
    result = round_.results[ranks[0]]
    who = name_ranks(ranks)
    if result.outcome is Outcome.DIED:
        stack = _trim(round_.stacks.get(ranks[0], ""))
        return _own(RankCrashed, f"{who} crashed", f"{who} {result.message}", stack)
    title = f"rank {ranks[0]} of {round_.size} {'failed first' if first else 'also failed'}"
    if len(ranks) > 1:
        title += f"; the same on {name_ranks(ranks[1:])}"
    if round_.phase is Phase.JOIN:
        title += ", joining the process group"
    return Failure(title, result.message, result=result)


def _hang(round_: Round, threads: Sequence[str]) -> Failure:
    doing = "join the process group" if round_.phase is Phase.JOIN else "finish"
    text = f"timeout: {name_ranks(round_.stacks)} did not {doing} within {round_.timeout:g} s"
    if threads:
        text += (
            f". They were forked beside the thread(s) {', '.join(threads)}: a lock that one held, "
            "such as that of torch's random numbers, stays locked in a rank. Stop them first."
        )
    parts = _stacks(round_)
    if round_.results:
        parts.append(f"{name_ranks(round_.results)} had finished.")
    parts.append("If it is only slow, raise the mark's timeout= or --ranks-timeout.")
    return _own(RanksTimedOut, "timed out", text, "\n\n".join(parts))


def _disagreement(round_: Round, skipped: list[int]) -> Failure:
    others = set(range(round_.size)) - set(skipped)
    text = (
        f"ranks disagree on skipping: {name_ranks(skipped)} skipped"
        f" ({round_.results[skipped[0]].message}) but {name_ranks(others)} did not"
    )
    advice = "Skip on a condition that is the same on every rank."
    return _own(RanksDisagree, "ranks disagree", text, "\n\n".join([advice, *_stacks(round_)]))


def _own(error: type[Exception], title: str, text: str, detail: str) -> Failure:
    return Failure(title, f"{error.__name__}: {text}", detail, error=error)


def _stacks(round_: Round) -> list[str]:
    stacks = {rank: _trim(stack) for rank, stack in round_.stacks.items()}
    return [
        f"Stack of {name_ranks(ranks)}:\n{stacks[ranks[0]] or '  (no answer)'}"
        for ranks in _group(stacks, stacks.__getitem__)
    ]


def _trim(dump: str) -> str:
    """Cut thread ids, and the frames of pytest and the harness, out of a faulthandler dump."""
    lines = []
    in_harness = False
    for line in dump.splitlines():
        if line.startswith("Extension modules:"):
            break
        is_frame = line.startswith("  ")
        in_harness = is_frame and (in_harness or bool(HARNESS_FRAME.match(line)))
        if not in_harness and not PYTEST_FRAME.match(line):
            lines.append(re.sub(r"(?:Current thread|Thread) 0x\w+", "Thread", line))
    return "\n".join(lines).strip()


def _location(result: Result) -> object:
    longrepr = (result.report or {}).get("longrepr")
    crash = longrepr.get("reprcrash") if isinstance(longrepr, dict) else None
    return (crash["path"], crash["lineno"]) if crash else None


def _group(ranks: Iterable[int], key: Callable[[int], object]) -> list[list[int]]:
    groups: dict[object, list[int]] = {}
    for rank in ranks:
        groups.setdefault(key(rank), []).append(rank)
    return list(groups.values())
