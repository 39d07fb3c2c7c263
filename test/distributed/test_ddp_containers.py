"""DDP trains alike whatever container carries its outputs."""

import collections
import dataclasses
import warnings

import container_kinds
import pytest
import torch
import torch.distributed as dist
from container_kinds import Kind, Registered, needs_traversal, register
from container_models import Relay, Returning
from ddp_models import MODES, TwoHeads, ddp_twins, each_mode, ones
from micro_batches import assert_accumulates_alike
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, twin_models

pytestmark = [
    needs_traversal,
    pytest.mark.ranks(2),
    pytest.mark.filterwarnings("ignore:find_unused_parameters=True was specified"),
]
# DDP makes a pytree node anew from what is registered. Only ddp-containers keeps its other state.
KINDS = container_kinds.KINDS | {
    name: dataclasses.replace(container_kinds.KINDS[name], intact=lambda container: True)
    for name in ("registered", "registered-boxed")
}


def through(kind):
    return lambda module, x, rank: kind.unpack(module(kind.pack(x))).square().mean()


@pytest.mark.parametrize("kind", KINDS)
@each_mode
def test_trains_alike(world, mode, kind):
    if kind == "cyclic" and not hasattr(torch.nn.parallel.distributed, "search_or_warn"):
        pytest.skip("without ddp-container-outputs, DDP's search of a cyclic output never ends")
    kind = KINDS[kind]
    twins = ddp_twins(world, lambda: Returning(kind), mode)

    def loss(module, x, rank):
        return kind.unpack(module(x)).square().mean()

    assert_accumulates_alike(*twins, world, [loss])


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("static", "dataclass"),
        ("static", "namespace"),
        ("find_unused", "namespace"),
        ("find_unused", "registered"),
    ],
)
def test_loss_leaves_a_container_out(world, mode, kind):
    kind = KINDS[kind]
    twins = ddp_twins(world, lambda: TwoHeads(lambda a, b: (kind.pack(a), kind.pack(b))), mode)

    def loss(module, x, rank):
        return kind.unpack(module(x)[0]).square().mean()

    assert_accumulates_alike(*twins, world, [loss])


def test_accumulation_with_tied_weights(world):
    kind = KINDS["user-dict"]

    def build():
        model = Relay(kind)
        model.blocks[1].linear.weight = model.stem.weight
        return model

    assert_accumulates_alike(*ddp_twins(world, build, "find_unused"), world, [through(kind)] * 3)


@releases.needs_release((2, 4), "a static graph cannot start under no_sync()")
def test_a_static_graph_starts_under_no_sync(world):
    if not hasattr(nn.parallel.DistributedDataParallel, "_starts_under_no_sync"):
        pytest.skip("without ddp-static-graph-no-sync, that fails for any output")
    kind = KINDS["dataclass"]
    twins = ddp_twins(world, lambda: Relay(kind), "static")
    assert_accumulates_alike(*twins, world, [through(kind)] * 2)


class Opaque:
    def __init__(self, value):
        self.value = value


def opaque_warnings(caught):
    return [str(each.message) for each in caught if "Opaque" in str(each.message)]


@each_mode
def test_warns_once_of_an_opaque_output(world, mode):
    model, _ = ddp_twins(world, lambda: Relay(Kind(Opaque, Opaque, lambda box: box.value)), mode)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torch.no_grad():
            model(Opaque(ones(world)))
        assert not opaque_warnings(caught)
        model(Opaque(ones(world)))
        model(Opaque(ones(world)))
    messages = opaque_warnings(caught)
    assert len(messages) == 1, f"expected one warning, got {len(messages)}"
    assert "register_pytree_node(Opaque" in messages[0]


@pytest.mark.parametrize("mode", [*MODES, "default"])
def test_no_warning_where_nothing_is_missed(world, mode):
    def finish(first, second):
        return Opaque(first) if mode == "default" else (first, Opaque(None))

    model, _ = ddp_twins(world, lambda: TwoHeads(finish), mode)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(ones(world))
    assert not opaque_warnings(caught)


@pytest.mark.skipif(not dist.rpc.is_available(), reason="this torch was built without RPC")
@pytest.mark.filterwarnings("ignore:You are using a Backend")
@each_mode
def test_output_in_an_rref(world, mode, tmp_path, monkeypatch):
    pytest.importorskip("numpy", reason="RPC cannot start without NumPy")
    monkeypatch.setenv("TP_SOCKET_IFNAME", "lo")
    options = dist.rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=1,
        init_method=(tmp_path / "rpc").as_uri(),
        _transports=["uv"],
        _channels=["basic"],
    )
    dist.rpc.init_rpc(
        f"worker{world.rank}", rank=world.rank, world_size=world.size, rpc_backend_options=options
    )
    twins = ddp_twins(world, lambda: TwoHeads(lambda a, b: dist.rpc.RRef([a, b])), mode)

    def loss(module, x, rank):
        first, second = module(x).local_value()
        return (first if mode == "find_unused" else first * second).square().mean()

    assert_accumulates_alike(*twins, world, [loss])
    dist.rpc.shutdown()


@releases.needs_release((2, 4), "torch.compile does not run on every supported Python")
@pytest.mark.parametrize("whole", [False, True], ids=["module", "whole_graph"])
def test_compiled(world, whole):
    model, reference = twin_models(
        lambda: TwoHeads(lambda a, b, extra: {"sum": a + b + extra["x"]}), device=world.device
    )
    if whole:
        # With the Python reducer, DDP's own forward is traced too.
        torch._dynamo.config.optimize_ddp = "python_reducer"
        for each in (model, reference):
            each.idle.requires_grad_(False)
        model = torch.compile(
            releases.wrap_ddp(model, world.device), backend="eager", fullgraph=True
        )
    else:
        model = torch.compile(model, backend="eager")
        model = releases.wrap_ddp(model, world.device, find_unused_parameters=True)

    def loss(module, x, rank):
        return module(x, {"x": x})["sum"].square().mean()

    assert_accumulates_alike(model, reference, world, [loss], steps=2)


class Apart(nn.Module):
    """Two heads that share nothing."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.heads = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def forward(self, x):
        return [self.kind.pack(head(x)) for head in self.heads]


@pytest.mark.parametrize("ranks", [(0, 1), (0,)], ids=["every-rank", "one-rank"])
def test_one_backward_for_each_dataclass(world, ranks):
    kind = KINDS["dataclass"]

    def loss(module, x, rank):
        first, second = (kind.unpack(each).square().mean() for each in module(x))
        if rank not in ranks:
            return first + second
        (first if hasattr(module, "reducer") else first / world.size).backward()
        return second

    assert_accumulates_alike(*ddp_twins(world, lambda: Apart(kind), "find_unused"), world, [loss])


def test_a_second_backward_from_a_namespace_stays_an_error(world):
    model, _ = ddp_twins(world, lambda: Apart(KINDS["namespace"]), "find_unused")
    first, second = model(ones(world))
    first.value.sum().backward()
    with pytest.raises(RuntimeError, match="Expected one backward for each forward"):
        second.value.sum().backward()


@pytest.mark.parametrize("kind", ["namespace", "registered"])
def test_a_backward_for_each_of_two_forwards_stays_an_error(world, kind):
    kind = KINDS[kind]
    model, _ = ddp_twins(world, lambda: Relay(kind), "find_unused")
    losses = [through(kind)(model, ones(world), world.rank) for _ in range(2)]
    with pytest.raises(RuntimeError, match="Expected one backward|ready only once"):
        for loss in losses:
            loss.backward()


@pytest.mark.parametrize("kind", ["dataclass", "namespace"])
def test_a_discriminator_is_frozen_for_the_generators_step(world, kind):
    kind = KINDS[kind]
    model, reference = ddp_twins(world, lambda: Relay(kind), "find_unused")
    gradients = []
    for each in (model, reference):
        each.requires_grad_(False)
        through(kind)(each, (fake := ones(world).requires_grad_()) * 2, world.rank).backward()
        gradients.append(fake.grad)
        each.requires_grad_(True)
    assert torch.equal(*gradients)
    assert_accumulates_alike(model, reference, world, [through(kind)])


def test_a_registered_class_beside_a_tensor(world):
    kind = KINDS["registered"]
    twins = ddp_twins(world, lambda: TwoHeads(lambda a, b: (a, kind.pack(b))), "find_unused")

    def loss(module, x, rank):
        first, second = module(x)
        return (first * kind.unpack(second)).mean()

    assert_accumulates_alike(*twins, world, [loss])


def test_loss_uses_a_parameter_beside_an_output(world):
    kind = KINDS["namespace"]
    twins = ddp_twins(world, lambda: TwoHeads(lambda a, b: kind.pack(a)), "find_unused")

    def loss(module, x, rank):
        penalty = getattr(module, "module", module).idle.weight.square().mean()
        return penalty + kind.unpack(module(x)).square().mean()

    assert_accumulates_alike(*twins, world, [loss])


@pytest.mark.parametrize(
    "pack", [Registered, lambda t: collections.OrderedDict(value=t)], ids=["registered", "ordered"]
)
@each_mode
def test_a_loss_that_was_set_later_is_reduced_or_missing(world, mode, pack):
    def finish(first, second):
        output = pack(first)
        output.loss = (first * second).square().mean()
        return output

    twins = ddp_twins(world, lambda: TwoHeads(finish), mode)
    if hasattr(torch.nn.parallel.distributed, "LinkedInputs"):  # with ddp-containers
        assert_accumulates_alike(*twins, world, [lambda module, x, rank: module(x).loss])
    else:
        assert not hasattr(twins[0](ones(world)), "loss"), "the loss goes around _DDPSink"


def test_a_standard_class_that_the_user_registered(world):
    register(collections.UserString, lambda x: ([x.data], None), lambda xs, _: text(*xs))

    def text(data):
        box = collections.UserString("")
        box.data = data
        return box

    twins = ddp_twins(world, lambda: TwoHeads(lambda a, b: (text(a), b)), "static")

    def loss(module, x, rank):
        first, second = module(x)
        return (first.data + second * 3).square().mean()

    assert_accumulates_alike(*twins, world, [loss])


def test_loss_leaves_out_a_pytree_node_beside_a_dataclass(world):
    def finish(first, second):
        return container_kinds.Plain(first), collections.deque([second])

    def loss(module, x, rank):
        return module(x)[0].value.square().mean()

    twins = ddp_twins(world, lambda: TwoHeads(finish), "find_unused")
    assert_accumulates_alike(*twins, world, [loss])


@dataclasses.dataclass
class Keyed(dict):
    """A dataclass and a dict, as Hugging Face's outputs are."""

    first: torch.Tensor


def test_a_key_that_is_no_field_inside_a_dataclass(world):
    def finish(first, second):
        output = Keyed(first)
        output.update(first=first, added=second)
        return container_kinds.Plain(output)

    def loss(module, x, rank):
        output = module(x).value
        return (output.first * output["added"]).mean()

    twins = ddp_twins(world, lambda: TwoHeads(finish), "find_unused")
    assert_accumulates_alike(*twins, world, [loss])
