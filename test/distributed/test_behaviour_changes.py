"""A fix that changes behaviour says so in the running job, and keeps out of what is marked."""

import dataclasses
import types
import warnings

import habit_jobs
import pytest
import torch
from habit_jobs import ones, unit

from torch_overlay.testing import releases

MODULE = "torch.distributed._linked_inputs"
pytestmark = [
    releases.needs(releases.find("LinkedInputs", MODULE) is not None, MODULE),
    pytest.mark.ranks(2),
]


def warnings_of(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return [each for each in caught if "--exclude" in str(each.message)]


def needs_casts(wrapper):
    module = releases.fsdp2_module("_fsdp_state") if wrapper == "fsdp2" else torch.distributed.utils
    if not hasattr(module, "convert"):
        pytest.skip("the fix that casts in every container is not on")


@pytest.mark.parametrize(
    ("wrapper", "fix"), [("fsdp1", "container-traversal"), ("fsdp2", "fsdp2-containers")]
)
def test_a_write_warns_once_at_the_call(world, wrapper, fix):
    model = unit(world, wrapper, lambda linear, x, batch: linear(x) - batch.pop("labels"))
    (warning,) = warnings_of(
        lambda: [model(ones(world), batch={"labels": ones(world)}) for _ in range(3)]
    )
    assert f"fix {fix} let a write into argument 'batch' (a dict) reach" in str(warning.message)
    assert f"opt-in, and the option --exclude {fix} " in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_a_cast_names_the_argument(world, wrapper):
    needs_casts(wrapper)
    (warning,) = warnings_of(lambda: habit_jobs.timestamps_stay_in_full_precision(world, wrapper))
    assert "cast a tensor in argument 1 (a SimpleNamespace) to torch.bfloat16" in str(
        warning.message
    )


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2", "ddp"])
def test_no_difference_gives_no_warning(world, wrapper):
    model = unit(world, wrapper, lambda linear, batch, config: linear(batch["x"]))
    arguments = {"x": ones(world).requires_grad_()}, types.SimpleNamespace(depth=2)
    assert not warnings_of(lambda: model(*arguments).sum().backward())


@dataclasses.dataclass
class Timed:
    __torch_opaque__ = ("times",)

    value: torch.Tensor
    times: torch.Tensor


class Context(types.SimpleNamespace):
    __torch_opaque__ = True


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_what_is_marked_is_left_alone(world, wrapper):
    needs_casts(wrapper)
    times = torch.ones(1)
    context = Context(times=times)

    def script(linear, timed, given):
        assert timed.times is times and given is context
        return linear(timed.value)

    unit(world, wrapper, script)(Timed(ones(world), times), context).sum().backward()
