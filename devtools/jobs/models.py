"""Source text for a job's model, and for one step of forwards and backwards.

The model is in float64, and mixed precision computes in float32. That takes the same paths as
bfloat16, and leaves a wrong gradient far outside the rounding.
"""

from devtools.jobs.containers import KINDS, get, make
from devtools.jobs.specs import TO_THE_ORIGINAL, Argument, Spec
from devtools.jobs.text import body


def parts(spec: Spec) -> list[str]:
    used = {spec.given, spec.returned, spec.result, spec.side_output}
    used |= {argument.kind for argument in spec.arguments}
    definitions = [kind.definition for name, kind in KINDS.items() if name in used]
    return [*definitions, _block(spec), _model(spec), _loss(spec), _step(spec)]


def _returned(spec: Spec) -> list[str]:
    return [name for name, argument in spec.named_arguments.items() if argument.use == "return"]


def _block(spec: Spec) -> str:
    names = ", ".join(["state", "rank", "is_last", *spec.named_arguments])
    layers = ["super().__init__()", "self.index, self.linear = index, layer()"]
    lines = ["dtype = self.linear.weight.dtype", f"h = {get(spec.given, 'state')}.to(dtype)"]
    for name, argument in spec.named_arguments.items():
        lines += _use(name, argument)
    lines += ["h = watch(self.linear(h)).tanh()"]
    if spec.buffer != "none":
        layers += ["self.register_buffer('scale', torch.ones_like(self.linear.bias))"]
        # A checkpoint keeps one rank's buffer and does not say whose, so there they are alike.
        amount = "h.detach().mean(0)" if spec.checkpoint == "none" else "0.25"
        if spec.buffer == "updated":
            lines += [f"self.scale.add_({amount})"]
        else:
            lines += [f"self.scale = self.scale + {amount}", "h = h * self.scale.to(dtype)"]
    if spec.tied == "in-a-block":
        layers += ["self.twin = layer()", "self.twin.weight = self.linear.weight"]
        lines += ["h = self.twin(h)"]
    if spec.nested:
        layers += ["self.inner = nn.Sequential(layer())"]
        lines += ["h = self.inner(h)"]
    if spec.routing in ("experts", "both-experts"):
        layers += ["self.experts = nn.ModuleDict({'a': layer(), 'b': layer()})"]
        other = " + 0 * self.experts['ba'[rank]](h)" * (spec.routing == "both-experts")
        lines += ["if is_last:", f"    h = self.experts['ab'[rank]](h){other}"]
    for name, argument in spec.named_arguments.items():
        if argument.adds_a_tensor:
            lines += [KINDS[argument.kind].style.put.format(_box(name, argument), "h.sin()")]
    lines += ["h = (h * 2).view_as(h)"] * (spec.view != "none")
    lines += [f"return {', '.join([make(spec.returned, 'h'), *_returned(spec)])}"]
    receipts = [
        f"{name} = receive('{name}', {name}, f'block {{self.index}}', is_last)"
        for name in spec.named_arguments
    ]
    methods = [body("def __init__(self, index):", layers)]
    if spec.recompute == "inside":
        call = f"return checkpoint(self.compute, {names}, use_reentrant=False)"
        methods += [body(f"def forward(self, {names}):", [*receipts, call])]
        methods += [body(f"def compute(self, {names}):", lines)]
    else:
        methods += [body(f"def forward(self, {names}):", [*receipts, *lines])]
    return body("class Block(nn.Module):", ["\n\n".join(methods)])


def _box(name: str, argument: Argument) -> str:
    return f"OWN['{name}']" if argument.use == TO_THE_ORIGINAL else name


def _use(name: str, argument: Argument) -> list[str]:
    """What a block does with one argument, before its layer."""
    style = KINDS[argument.kind].style
    value, added = style.get.format(name), style.added.format(_box(name, argument))
    if argument.use == "pop":
        return [style.pop.format(name)]
    lines = []
    if argument.use == "write-by-closure":
        lines += [style.put.format(f"OWN['{name}']", "h.cos()")]
    if argument.adds_a_tensor or argument.use == "write-by-closure":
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
    return [f"{held} = {content}", f"{name} = OWN['{name}'] = {make(argument.kind, held)}"]


def _inspect(name: str, argument: Argument) -> list[str]:
    """What the owner finds afterwards."""
    style = KINDS[argument.kind].style
    has, added = style.has.format(name), style.added.format(name)
    lines = [f"note('{name} has its value:', {has}, 'and a new one:', {added} is not None)"]
    if argument.content == "data":
        same = f"not ({has}) or {style.get.format(name)} is {name}_value"
        lines += [f"note('data {name}', {same}, ({name}_value - 2**30).tolist())"]
    return lines


def _layers(spec: Spec) -> list[str]:
    layers = ["super().__init__()", "self.stem = layer()"]
    layers += [f"self.blocks = nn.ModuleList(map(Block, range({spec.blocks})))"]
    if any(argument.content == "activation" for argument in spec.arguments):
        layers += ["self.tower = layer()"]
    if spec.side_output != "none":
        layers += ["self.side = layer(2)"]
    if spec.tied in ("in-the-root", "across-units"):
        other = "stem" if spec.tied == "in-the-root" else "blocks[0].linear"
        layers += ["self.head = layer()", f"self.head.weight = self.{other}.weight"]
    if _has_an_aside(spec):
        layers += ["self.aside = layer().requires_grad_(False)  # for the wrapper to ignore"]
    if part := {"first": "blocks[0]", "last": "blocks[-1]", "stem": "stem"}.get(spec.frozen):
        layers += [f"self.{part}.requires_grad_(False)"]
    return layers


def _has_an_aside(spec: Spec) -> bool:
    return any("model.aside" in value for _, value in spec.options)


def _model(spec: Spec) -> str:
    named = spec.named_arguments
    own = {name: argument for name, argument in named.items() if not argument.from_caller}
    given = [name for name in named if name not in own]
    lines = [f"{name} = receive('{name}', {name}, 'root', is_last)" for name in given]
    lines += ["x = self.aside(x.to(self.aside.weight.dtype))"] * _has_an_aside(spec)
    lines += ["x = x.to(self.stem.weight.dtype)"]
    lines += [line for name, argument in own.items() for line in _create(name, argument)]
    lines += ["h = watch(self.stem(x))", "for block in self.blocks:"]
    lines += [f"    {line}" for line in _call_of_a_block(spec)]
    lines += ["h = self.head(h)"] * (spec.tied in ("in-the-root", "across-units"))
    for name, argument in own.items():
        lines += _inspect(name, argument)
        if argument.adds_a_tensor:
            added = KINDS[argument.kind].style.added.format(name)
            lines += [f"h = h if {added} is None else h + {added}.to(h.dtype)"]
    side = "None" if spec.side_output == "none" else make(spec.side_output, "self.side(x)")
    lines += [f"return {make(spec.result, 'h')}" + f", {side}" * (side != "None")]
    names = ", ".join(["x", "rank", "is_last", *given])
    methods = [
        body("def __init__(self):", _layers(spec)),
        body(f"def forward(self, {names}):", lines),
    ]
    return body("class Model(nn.Module):", ["\n\n".join(methods)])


def _call_of_a_block(spec: Spec) -> list[str]:
    lines = []
    if spec.routing in ("idle-block", "late-block"):
        when = " and not is_last" * (spec.routing == "late-block")
        lines += [f"if block is self.blocks[-1]{when}:", "    continue"]
    lines += [f"send('{name}', {name})" for name in spec.named_arguments]
    words = {"state": make(spec.given, "h"), "rank": "rank", "is_last": "is_last"}
    words |= {name: name for name in spec.named_arguments}
    call = ", ".join(f"{k}={v}" if spec.by_keyword else v for k, v in words.items())
    around = spec.recompute == "around"
    call = f"checkpoint(block, {call}, use_reentrant=False)" if around else f"block({call})"
    lines += [f"output{', *_' * bool(_returned(spec))} = {call}"]
    value = get(spec.returned, "output")
    value += {"none": "", "in-place": ".add_(x)", "out-of-place": ".add(x)"}[spec.view]
    return [*lines, f"h = {'h + ' * spec.residual}{value}"]


def _loss(spec: Spec) -> str:
    given = {name: each for name, each in spec.named_arguments.items() if each.from_caller}
    lines = ["x = torch.randn(3, 4, dtype=torch.float64).to(DEVICE)"]
    for name, argument in given.items():
        lines += [*_create(name, argument), f"send('{name}', {name})"]
    names = ", ".join(["x", "JOB.rank", "is_last", *given])
    lines += ["before_forward(model)"]
    lines += [f"output{', side' * (spec.side_output != 'none')} = model({names})"]
    lines += [f"loss = {get(spec.result, 'output')}.square().mean()"]
    if spec.uses_side_output:
        lines += [f"loss = loss + {get(spec.side_output, 'side')}.square().mean()"]
    for name, argument in given.items():
        lines += _inspect(name, argument)
        if argument.adds_a_tensor:
            added = KINDS[argument.kind].style.added.format(name)
            lines += [f"loss = loss if {added} is None else loss + {added}.mean()"]
    lines += ['record(f\'loss {JOB.step} {"last" if is_last else "first"}\', [loss.item()] * 3)']
    return body("def loss_of(model, is_last):", [*lines, "return loss"])


def _step(spec: Spec) -> str:
    first, last = "loss_of(model, False)", "loss_of(model, True)"
    lines = {
        "none": [],
        "sync": [f"{first}.backward()", "after_backward(model, 'first')"],
        "no-sync": ["with no_sync(model):", f"    {first}.backward()"],
        "one-backward": [],
    }[spec.accumulation]
    lines += [f"({first} + {last})" if spec.accumulation == "one-backward" else last]
    lines[-1] += ".backward()"
    return body("def run_step(model):", [*lines, "after_backward(model, 'last')"])
