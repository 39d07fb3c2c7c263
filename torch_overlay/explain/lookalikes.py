"""Errors that a fix's fault gives, and that have other causes which no fix cures."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Lookalike:
    message: str  # a regular expression
    advice: str  # what else gives it, and how to tell
    signs: str = ""  # of that other cause, in the frames or the job's scripts


_SECOND_ORDER = r"create_graph\W*True|autograd\.grad\(|autograd/__init__\.py in grad\b"
_KEPT_LOSS = r"self\.\w*(aux|loss)\w* *= *(?! |None|\d|(torch\.)?nn\.)"
_LOOKALIKES = (
    Lookalike(
        r"setStorage: .* storage of size 0|its data is not allocated yet|expected to be in states",
        "A gradient penalty or another backward with create_graph=True gives the same error under "
        "FSDP, and so do a parameter that is used outside its unit's forward, and a side loss that "
        "a unit keeps and does not return. No fix cures those. To tell, drop that term from the "
        "loss.",
        f"{_SECOND_ORDER}|{_KEPT_LOSS}",
    ),
    Lookalike(
        r"got mixed torch\.Tensor and DTensor",
        "Using a sharded parameter outside its unit's forward gives the same error, and no fix "
        "cures that. To tell, see whether the frames pass through that unit's call.",
        _SECOND_ORDER,
    ),
    Lookalike(
        r"expects uniform original parameter dtype",
        "Two dtypes among a unit's trainable parameters give the same error. A fix cures that "
        "only on torch 2.8 to 2.14, and only if the policy casts at most one of them: otherwise, "
        "shard them apart. To tell, see whether those of the odd dtype are all frozen.",
    ),
    Lookalike(
        r"assign a gradient with dtype|assigned grad has data of a different type",
        "Casting a sharded model after its first forward gives the same error, and no fix cures "
        "that. To tell, see whether the job unfreezes a whole unit instead.",
    ),
    Lookalike(
        r"Missing optimizer state|Missing key in checkpoint|KeyError|match the size",
        "A checkpoint with no optimizer, or of another model, gives the same error, and no fix "
        "cures that. To tell, compare the checkpoint's keys with those that the job asks for.",
    ),
    Lookalike(
        r"must have the same dtype|expected scalar type|should be the same|Sharding propagation",
        "A model that mixes dtypes gives the same error. To tell, run it unwrapped, in the dtype "
        "that it computes in.",
    ),
    Lookalike(
        r"Cannot writeback when",
        "Giving a parameter or its gradient another shape after wrapping gives the same error. To "
        "tell, look for code that assigns to `.data` or `.grad`, or resizes an embedding.",
    ),
    Lookalike(
        r"padded sharded size",
        "An all-gather extension that returns a wrong size gives the same error. To tell, try a "
        "first dimension that the number of ranks divides.",
    ),
    Lookalike(
        r"Timed out|[tT]imeout|Connection closed|is not part of group|is invalid for input of size",
        "A rank that died, or that skipped or reordered a call, gives the same error. To tell, "
        "look for an earlier error in the other ranks' output.",
    ),
    Lookalike(
        r"No space left|OutOfMemory|out of memory|MemoryError|Permission denied|pickle",
        "The message names a cause of its own, which no fix cures.",
    ),
)
_OUT_OF_STEP = re.compile(
    r"Watchdog caught collective operation timeout|watchdog got stuck|mismatch between collectives"
    r"|Timed out waiting \d+ms for (send|recv)|op\.preamble\.length <= op\.nbytes"
    r"|failed to pass monitoredBarrier|Collective \S+ timed out"
)
OUT_OF_STEP_ADVICE = (
    "The ranks did not make the same collective calls, or one of them died or stalled. Look for an "
    "earlier error on another rank. If there is none, this ends the job at the first call that "
    "differs, with each rank's unit and line. Give it enough --steps to get there:"
)


def of(message: str) -> Lookalike | None:
    return next((each for each in _LOOKALIKES if re.search(each.message, message)), None)


def is_out_of_step(message: str) -> bool:
    return bool(_OUT_OF_STEP.search(message))
