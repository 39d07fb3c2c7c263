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


def train(model, rank, no_sync=lambda model: contextlib.nullcontext()):
    """Two steps. Returns the losses, and the gradients after each backward that reduces them."""
    values = {}
    for step in range(2):
        model.zero_grad()
        torch.manual_seed(10 * step + rank)
        values[f"loss {step}"] = run_step(
            model, rank, no_sync, lambda when: values.update(gradients(model, f"{step} {when}"))
        )
    return values


def run(rank, wrapped):
    for each in (NOTES, UNSHARDED, OWN):
        each.clear()
    torch.manual_seed(0)
    model = Model()
    freeze(model)
    values = train(wrap(model), rank, no_sync) if wrapped else train(model, rank)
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
    parts = (_block(spec), _model(spec), _step(spec), _freeze(spec), _wrap(spec), _TAIL)
    head = _HEAD.format(spec=textwrap.fill(repr(spec), 96), device=device)
    return "\n\n\n".join(part.strip() for part in (head, *definitions, *parts) if part) + "\n"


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
    if spec.nested:
        layers += ["self.inner = nn.Sequential(layer())"]
        lines += ["h = self.inner(h)"]
    if spec.routing == "experts":
        layers += ["self.experts = nn.ModuleDict({'a': layer(), 'b': layer()})"]
        lines += ["if is_last:", "    h = self.experts['ab'[rank]](h)"]
    for name, argument in _named(spec).items():
        if argument.use == "write":
            lines += [KINDS[argument.kind].style.put.format(name, "h.sin()")]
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
    lines += [f"    h = {'h + ' * spec.residual}{_get(spec.returned, 'output')}"]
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
            "return fully_shard(model, **options)",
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
