"""What else gives the errors that several fixes share. A fix's own `caveat` covers the rest."""

import re

_ADVICE = {
    r"setStorage: .* storage of size 0|its data is not allocated yet|expected to be in states": (
        "A gradient penalty or another backward with create_graph=True gives the same error under "
        "FSDP, and so do a parameter that is used outside its unit's forward, and a side loss that "
        "a unit keeps and does not return. No fix cures those. To tell, drop that term from the "
        "loss."
    ),
    r"Tensor and DTensor": (
        "Using a sharded parameter outside its unit's forward gives the same error, and so does a "
        "plain tensor that meets a DTensor in the model's own code. No fix cures those. To tell, "
        "see which two tensors meet, and whether the frames pass through that unit's call."
    ),
    r"expects uniform original parameter dtype": (
        "Two dtypes among a unit's trainable parameters give the same error. A fix cures that "
        "only on torch 2.8 to 2.14, and only if the policy casts at most one of them: otherwise, "
        "shard them apart. To tell, see whether those of the odd dtype are all frozen."
    ),
    r"Missing optimizer state|Missing key in checkpoint": (
        "A checkpoint with no optimizer, or of another model, gives the same error, and no fix "
        "cures that. To tell, compare the checkpoint's keys with those that the job asks for."
    ),
    r"must have the same dtype|expected scalar type|should be the same|Sharding propagation"
    r"|to be on the same device": (
        "A model that mixes dtypes or devices gives the same error. To tell, run it unwrapped, in "
        "the dtype that it computes in."
    ),
    r"mark a variable ready only once": (
        "Reentrant checkpointing gives the same error, and so does a parameter that is used "
        "outside the forward. No fix cures those. To tell, pass use_reentrant=False, and compute "
        "the whole loss from the model's output."
    ),
}
UNKNOWN = "Other causes may give the same error."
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


def advice_on(message: str) -> str:
    return next((text for pattern, text in _ADVICE.items() if re.search(pattern, message)), "")


def is_out_of_step(message: str) -> bool:
    return bool(_OUT_OF_STEP.search(message))
