"""Writes a job as a script that needs nothing but torch.

The model is in float64, and mixed precision computes in float32. That takes every path that
bfloat16 does, and leaves a wrong gradient far outside of the rounding.
"""

import textwrap

from devtools.jobs.containers import KINDS
from devtools.jobs.specs import Argument, Spec

_HEAD = '''\
"""Run with `torchrun --nproc-per-node 2`, and again under `torch-overlay run`.

{spec}
"""

import collections
import contextlib
import dataclasses
import os
import shutil
import tempfile
import types

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE = "{device}"
NOTES = []  # what the job sees of its own objects
UNSHARDED = []  # how many blocks are, at each layer's backward
OWN = {{}}  # the containers as their owners hold them


def layer(outputs=4):
    return nn.Linear(4, outputs, device=DEVICE, dtype=torch.float64)


def note(*words):
    if torch._C._current_graph_task_id() < 0:  # not in a recompute
        NOTES.append(" ".join(map(str, words)))
'''

_UPDATE = '''\
def update(model, optimizer, wrapped, step):
    """Steps the optimizer. Returns a few sums of the weights."""
    for param in () if wrapped else model.parameters():
        grads = [None, None]
        dist.all_gather_object(grads, None if param.grad is None else param.grad.tolist())
        if grads := [param.new_tensor(grad) for grad in grads if grad is not None]:
            param.grad = sum(grads) / 2
    optimizer.step()
    weights = [getattr(p, "_local_tensor", p) for p in model.parameters() if p.requires_grad]
    sums = [sum((weight * k).sin().sum().item() for weight in weights) for k in (31, 51, 71)]
    return {f"weight {step}": sums}
'''

_RESUME = '''\
def resume(model, optimizer):
    """Saves them, and loads that into new ones."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    folder = [tempfile.mkdtemp() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(folder)
    try:
        model.zero_grad()
        dcp.save(dict(zip("mo", get_state_dict(model, optimizer))), checkpoint_id=folder[0])
        model, optimizer = build(True, seed=1)
        state = dict(zip("mo", get_state_dict(model, optimizer)))
        dcp.load(state, checkpoint_id=folder[0])
        set_state_dict(model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"])
    finally:
        if dist.get_rank() == 0:
            shutil.rmtree(folder[0])
    return model, optimizer
'''

_TAIL = '''\
def gradients(model, when):
    """A few sums of each block's gradients."""
    values = {}
    for name, param in model.named_parameters():
        unit = next((part for part in name.split(".") if part.isdigit()), "root")
        sums = values.setdefault(f"gradient {when} {unit}", [0.0, 0.0, 0.0])
        if param.grad is not None:
            grad, weight = (getattr(t, "_local_tensor", t) for t in (param.grad, param))
            for index in range(3):
                sums[index] += (grad * (weight * (31 + 20 * index)).sin()).sum().item()
    return values


def build(wrapped, seed=0):
    torch.manual_seed(seed)
    model = Model()
    freeze(model)
    UNITS.clear()
    model = wrap(model) if wrapped else model
    return model, torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-3)


def run(rank, wrapped):
    """Two steps. The values are the losses, and the gradients after each backward that reduces."""
    for each in (NOTES, UNSHARDED, OWN):
        each.clear()
    model, optimizer = build(wrapped)
    pause = no_sync if wrapped else lambda model: contextlib.nullcontext()
    values = {}
    for step in range(2):
        if wrapped and step == RESUMES_AT:
            model, optimizer = resume(model, optimizer)
        model.zero_grad()
        torch.manual_seed(10 * step + rank)
        values[f"loss {step}"] = run_step(
            model, rank, pause, lambda when: values.update(gradients(model, f"{step} {when}"))
        )
        values.update(update(model, optimizer, wrapped, step))
    return {"values": values, "notes": list(NOTES), "unsharded": list(UNSHARDED)}


if __name__ == "__main__":
    if DEVICE == "sim":
        from torch_overlay.testing.sim import simulator

        simulator.install()
        simulator.seat(int(os.environ["RANK"]), 2)
    dist.init_process_group("simccl" if DEVICE == "sim" else "gloo")
    for wrapped in (False, True):
        print("wrapped" if wrapped else "unwrapped", run(dist.get_rank(), wrapped))
'''


def source(spec: Spec, device: str = "cpu") -> str:
    used = {spec.given, spec.returned, spec.result, spec.side_output}
    used |= {argument.kind for argument in spec.arguments}
    definitions = [kind.definition for name, kind in KINDS.items() if name in used]
    parts = (
        _block(spec),
        _model(spec),
        _step(spec),
        _freeze(spec),
        _wrap(spec),
        *_updates(spec),
        _TAIL,
    )
    head = _HEAD.format(spec=textwrap.fill(repr(spec), 96), device=device)
    return "\n\n\n".join(part.strip() for part in (head, *definitions, *parts) if part) + "\n"


def _updates(spec: Spec) -> list[str]:
    step = spec.optimizer.partition("resumes-at-")[2] or None
    update = "def update(*_):\n    return {}" if spec.optimizer == "none" else _UPDATE
    return [f"RESUMES_AT = {step}", update, _RESUME if step else ""]


def _body(head: str, lines: list[str], depth: int = 1) -> str:
    return head + "\n" + textwrap.indent("\n".join(filter(None, lines)), "    " * depth)


def _make(kind: str, value: str) -> str:
    return KINDS[kind].make.format(value)


def _get(kind: str, container: str) -> str:
    return KINDS[kind].style.get.format(container)


def _named(spec: Spec) -> dict[str, Argument]:
    return {f"extra{index}": argument for index, argument in enumerate(spec.arguments)}


def _returned(spec: Spec) -> list[str]:
    return [name for name, argument in _named(spec).items() if argument.use == "return"]


def _block(spec: Spec) -> str:
    names = ", ".join(["state", "rank", "is_last", *_named(spec)])
    layers = ["super().__init__()", "self.linear = layer()"]
    lines = ["dtype = self.linear.weight.dtype", f"h = {_get(spec.given, 'state')}.to(dtype)"]
    for name, argument in _named(spec).items():
        lines += _use(name, argument)
    lines += ["h = watch(self.linear(h)).tanh()"]
    if spec.tied == "in-a-block":
        layers += ["self.twin = layer()", "self.twin.weight = self.linear.weight"]
        lines += ["h = self.twin(h)"]
    if spec.nested:
        layers += ["self.inner = nn.Sequential(layer())"]
        lines += ["h = self.inner(h)"]
    if spec.routing == "experts":
        layers += ["self.experts = nn.ModuleDict({'a': layer(), 'b': layer()})"]
        lines += ["if is_last:", "    h = self.experts['ab'[rank]](h)"]
    for name, argument in _named(spec).items():
        if argument.use == "write":
            lines += [KINDS[argument.kind].style.put.format(name, "h.sin()")]
    lines += ["h = (h * 2).view_as(h)"] * spec.changes_a_view
    lines += [f"return {', '.join([_make(spec.returned, 'h'), *_returned(spec)])}"]
    methods = [_body("def __init__(self):", layers)]
    if spec.checkpoint == "inside":
        call = f"return checkpoint(self.compute, {names}, use_reentrant=False)"
        methods += [_body(f"def forward(self, {names}):", [call])]
    forward = "compute" if spec.checkpoint == "inside" else "forward"
    methods += [_body(f"def {forward}(self, {names}):", lines)]
    return _body("class Block(nn.Module):", ["\n\n".join(methods)])


def _use(name: str, argument: Argument) -> list[str]:
    """What a block does with one argument, before its layer."""
    style = KINDS[argument.kind].style
    value, added = style.get.format(name), style.added.format(name)
    lines = [f"note('{name} is its owner\\'s:', {name} is OWN['{name}'])"]
    if argument.use == "pop":
        return [*lines, style.pop.format(name)]
    if argument.content != "nothing":
        lines += [f"note('{name} has', {value}.dtype, {value}.device.type)"]
    if argument.use == "write-by-closure":
        lines += [style.put.format(f"OWN['{name}']", "h.cos()")]
    if argument.use in ("write", "write-by-closure"):
        lines += [f"if {added} is not None:", f"    h = h + {added}.to(dtype)"]
    elif argument.use == "in-place":
        lines += [f"{value}.add_(1)"]
    elif argument.use != "ignore" and argument.use != "return" and argument.content != "nothing":
        term = f"({value} - {value}[0]) / 4" if argument.content == "data" else value
        condition = " if rank == 0 else h" * (argument.use == "read-on-rank-0")
        lines += [f"h = h + ({term}).to(DEVICE, dtype){condition}"]
    return lines


def _create(name: str, argument: Argument) -> list[str]:
    content = {
        "nothing": "None",
        # Such as timestamps, which a lower precision cannot tell apart. They start on the CPU.
        "data": "torch.arange(4, dtype=torch.float64) + 2**30",
        "activation": "self.tower(x)",
        "leaf": "torch.ones(4, device=DEVICE, dtype=torch.float64, requires_grad=True)",
    }[argument.content]
    held = f"{name}_value"
    return [f"{held} = {content}", f"{name} = OWN['{name}'] = {_make(argument.kind, held)}"]


def _inspect(name: str, argument: Argument) -> list[str]:
    """What the owner finds afterwards."""
    style = KINDS[argument.kind].style
    has, added = style.has.format(name), style.added.format(name)
    lines = [f"note('{name} has its value:', {has}, 'and a new one:', {added} is not None)"]
    if argument.content == "data":
        same = f"not ({has}) or {style.get.format(name)} is {name}_value"
        lines += [f"note('data {name}', {same}, ({name}_value - 2**30).tolist())"]
    return lines


def _model(spec: Spec) -> str:
    named = _named(spec)
    own = {name: argument for name, argument in named.items() if not argument.from_caller}
    layers = ["super().__init__()", "self.stem = layer()"]
    layers += [f"self.blocks = nn.ModuleList(Block() for _ in range({spec.blocks}))"]
    if any(argument.content == "activation" for argument in own.values()):
        layers += ["self.tower = layer()"]
    if spec.side_output != "none":
        layers += ["self.side = layer(2)"]
    if spec.tied in ("in-the-root", "across-units"):
        other = "stem" if spec.tied == "in-the-root" else "blocks[0].linear"
        layers += ["self.head = layer()", f"self.head.weight = self.{other}.weight"]
    lines = ["x = x.to(self.stem.weight.dtype)"]
    lines += [line for name, argument in own.items() for line in _create(name, argument)]
    lines += ["h = watch(self.stem(x))", "for block in self.blocks:"]
    if spec.routing in ("idle-block", "late-block"):
        when = " and not is_last" * (spec.routing == "late-block")
        lines += [f"    if block is self.blocks[-1]{when}:", "        continue"]
    words = {"state": _make(spec.given, "h"), "rank": "rank", "is_last": "is_last"}
    words |= {name: name for name in named}
    call = ", ".join(f"{k}={v}" if spec.by_keyword else v for k, v in words.items())
    around = spec.checkpoint == "around"
    call = f"checkpoint(block, {call}, use_reentrant=False)" if around else f"block({call})"
    lines += [f"    output{', *_' * bool(_returned(spec))} = {call}"]
    lines += [f"    {_get(spec.returned, 'output')}.add_(x)"] * spec.changes_a_view
    lines += [f"    h = {'h + ' * spec.residual}{_get(spec.returned, 'output')}"]
    lines += ["h = self.head(h)"] * (spec.tied in ("in-the-root", "across-units"))
    lines += [line for name, argument in own.items() for line in _inspect(name, argument)]
    for name, argument in own.items():
        if argument.use == "write":
            added = KINDS[argument.kind].style.added.format(name)
            lines += [f"h = h if {added} is None else h + {added}"]
    side = "None" if spec.side_output == "none" else _make(spec.side_output, "self.side(x)")
    lines += [f"return {_make(spec.result, 'h')}" + f", {side}" * (side != "None")]
    names = ", ".join(["x", "rank", "is_last", *(name for name in named if name not in own)])
    methods = [_body("def __init__(self):", layers), _body(f"def forward(self, {names}):", lines)]
    return _body("class Model(nn.Module):", ["\n\n".join(methods)])


def _step(spec: Spec) -> str:
    given = {name: each for name, each in _named(spec).items() if each.from_caller}
    lines = [line for name, argument in given.items() for line in _create(name, argument)]
    names = ", ".join(
        ["torch.randn(3, 4, dtype=torch.float64).to(DEVICE)", "rank", "is_last", *given]
    )
    lines += [f"output{', side' * (spec.side_output != 'none')} = model({names})"]
    lines += [f"loss = {_get(spec.result, 'output')}.square().mean()"]
    if spec.uses_side_output:
        lines += [f"loss = loss + {_get(spec.side_output, 'side')}.square().mean()"]
    for name, argument in given.items():
        lines += _inspect(name, argument)
        if argument.use == "write":
            added = KINDS[argument.kind].style.added.format(name)
            lines += [f"loss = loss if {added} is None else loss + {added}.mean()"]
    first = "first = loss_of(model, rank, False)"
    steps = {
        "none": ["first = torch.zeros(())"],
        "sync": [first, "first.backward()", "look('first')"],
        "no-sync": ["with no_sync(model):", f"    {first}", "    first.backward()"],
        "one-backward": [first],
    }[spec.accumulation]
    steps += ["last = loss_of(model, rank, True)"]
    steps += [
        "(first + last).backward()" if spec.accumulation == "one-backward" else "last.backward()"
    ]
    return "\n\n\n".join(
        [
            _body("def loss_of(model, rank, is_last):", [*lines, "return loss"]),
            _body(
                "def run_step(model, rank, no_sync, look):",
                [*steps, "look('last')", "return [first.item(), last.item()]"],
            ),
        ]
    )


def _freeze(spec: Spec) -> str:
    part = {"first": "blocks[0]", "last": "blocks[-1]", "stem": "stem"}.get(spec.frozen)
    if part == "stem" and spec.wrapper == "fsdp1":
        part = None  # its flat parameter is frozen as a whole
    return _body("def freeze(model):", [f"model.{part}.requires_grad_(False)" if part else "pass"])


def _wrap(spec: Spec) -> str:
    no_sync = ["with model.no_sync():", "    yield"]
    if spec.wrapper == "fsdp2":
        dtypes = "torch.float32, torch.float64" * spec.mixed
        lines = [
            "from torch.distributed._composable.fsdp import MixedPrecisionPolicy, fully_shard",
            "",
            "mesh = dist.device_mesh.init_device_mesh(DEVICE, (2,))",
            f"options = dict(mesh=mesh, mp_policy=MixedPrecisionPolicy({dtypes}))",
            "options['reshard_after_forward'] = False" * spec.keeps_unsharded,
            "for block in model.blocks:",
            "    fully_shard(block.inner, **options)" * spec.nested,
            "    fully_shard(block, **options)",
            "    UNITS.append(lambda block=block: type(block.linear.weight) is nn.Parameter)",
            "fully_shard(model, **options)",
            "model.set_reduce_scatter_unused_params(True)" * spec.opts_in,
            "return model",
        ]
        no_sync = ["model.set_requires_gradient_sync(False)", "yield"]
        no_sync += ["model.set_requires_gradient_sync(True)"]
    elif spec.wrapper.startswith("fsdp1"):
        policy = "fsdp.MixedPrecision(torch.float32, torch.float64, cast_forward_inputs=True)"
        strategy = "fsdp.ShardingStrategy.SHARD_GRAD_OP"
        lines = [
            "from torch.distributed import fsdp",
            "",
            "options = dict(device_id=model.stem.weight.device)",
            "options['use_orig_params'] = True" * (spec.wrapper != "fsdp1"),
            f"options['mixed_precision'] = {policy}" * spec.mixed,
            f"options['sharding_strategy'] = {strategy}" * spec.keeps_unsharded,
            "for index, block in enumerate(model.blocks):",
            "    block.inner = fsdp.FullyShardedDataParallel(block.inner, **options)" * spec.nested,
            "    unit = model.blocks[index] = fsdp.FullyShardedDataParallel(block, **options)",
            "    UNITS.append(",
            "        lambda p=unit._flat_param: p._full_param_padded.untyped_storage().size() > 0",
            "    )",
            "return fsdp.FullyShardedDataParallel(model, **options)",
        ]
    else:
        option = {"ddp-find-unused": "find_unused_parameters", "ddp-static": "static_graph"}
        more = f", {option[spec.wrapper]}=True" if spec.wrapper in option else ""
        lines = [
            "ids = None if DEVICE == 'cpu' else [model.stem.weight.device]",
            f"return nn.parallel.DistributedDataParallel(model, ids{more})",
        ]
    watch = [
        "if tensor.requires_grad:",
        "    tensor.register_hook(lambda _: UNSHARDED.append(sum(unit() for unit in UNITS)))",
        "return tensor",
    ]
    return "\n\n\n".join(
        [
            "UNITS = []  # each tells whether a block is unsharded",
            _body("def watch(tensor):", watch),
            _body("def wrap(model):", lines),
            "@contextlib.contextmanager\n" + _body("def no_sync(model):", no_sync),
        ]
    )
