"""What a job is made of, how one is drawn, and the jobs that are one step simpler."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from devtools.jobs.containers import KINDS, NEVER_COPIED, PLAIN

WRAPPERS = ("fsdp2", "fsdp1", "fsdp1-orig-params", "ddp", "ddp-find-unused", "ddp-static")
CONTENTS = ("nothing", "data", "activation", "leaf")
READS = ("ignore", "read", "read-on-rank-0", "return")
WRITES = ("write", "pop", "in-place", "write-by-closure")


@dataclass(frozen=True)
class Argument:
    """What every block gets beside its activations."""

    kind: str = "tensor"
    content: str = "nothing"
    use: str = "ignore"
    from_caller: bool = False  # and not made by the root module


@dataclass(frozen=True)
class Spec:
    """Each default is the simplest choice."""

    wrapper: str = "fsdp2"
    arguments: tuple[Argument, ...] = ()
    blocks: int = 1
    nested: bool = False  # each block holds another unit
    given: str = "tensor"  # the container of a block's input
    returned: str = "tensor"  # of its output
    result: str = "tensor"  # of the model's output
    side_output: str = "none"  # a container that the model also returns, with another head's
    uses_side_output: bool = False
    by_keyword: bool = False
    residual: bool = False
    mixed: bool = False
    keeps_unsharded: bool = False
    accumulation: str = "none"
    checkpoint: str = "none"
    frozen: str = "none"
    routing: str = "none"
    opts_in: bool = False  # to FSDP2's reduction of unused parameters
    tied: str = "none"  # where a second layer shares the weight of another
    changes_a_view: bool = False  # a block returns a view, which the model adds to in place
    optimizer: str = "none"

    @property
    def may_be_refused(self) -> bool:
        """Whether an error is a right answer: FSDP2 cannot train it as it is written."""
        is_mixed_up = self.routing == "experts" and not self.opts_in
        return self.wrapper == "fsdp2" and (is_mixed_up or self.tied == "across-units")

    @property
    def leans_on_a_habit(self) -> bool:
        """Whether stock torch may differ from the unwrapped copy without being at fault."""
        return any(
            each.use in WRITES or (self.mixed and each.content == "data") for each in self.arguments
        )

    @property
    def hides_activations(self) -> bool:
        """Whether stock torch misses a hook, which then changes the order of collectives."""
        kinds = [self.given, self.returned, self.result, self.side_output]
        kinds += (each.kind for each in self.arguments if each.content == "activation")
        return self.changes_a_view or any(kind not in (*PLAIN, "none") for kind in kinds)


def draw(seed: int) -> Spec:
    chance = random.Random(seed)

    def sometimes(share: float, default: str, *others: str) -> str:
        return chance.choice(others) if chance.random() < share else default

    arguments = tuple(
        Argument(
            chance.choice(list(KINDS)),
            chance.choice(CONTENTS),
            chance.choice(READS if chance.random() < 0.6 else WRITES),
            chance.random() < 0.4,
        )
        for _ in range(chance.choice((0, 1, 1, 1, 2)))
    )
    spec = Spec(
        wrapper=chance.choices(WRAPPERS, (10, 3, 2, 1, 2, 1))[0],
        arguments=arguments,
        blocks=chance.randint(1, 4),
        nested=chance.random() < 0.2,
        given=sometimes(0.5, "tensor", *KINDS),
        returned=sometimes(0.3, "tensor", *KINDS),
        result=sometimes(0.25, "tensor", *KINDS),
        side_output=sometimes(0.2, "none", *KINDS),
        uses_side_output=chance.random() < 0.6,
        by_keyword=chance.random() < 0.3,
        residual=chance.random() < 0.4,
        mixed=chance.random() < 0.5,
        keeps_unsharded=chance.random() < 0.2,
        accumulation=sometimes(0.4, "none", "sync", "no-sync", "no-sync", "one-backward"),
        checkpoint=sometimes(0.25, "none", "inside", "around"),
        frozen=sometimes(0.2, "none", "first", "last", "stem"),
        routing=sometimes(0.2, "none", "idle-block", "late-block", "experts"),
        opts_in=chance.random() < 0.5,
        tied=sometimes(0.2, "none", "in-a-block", "in-the-root", "across-units"),
        changes_a_view=chance.random() < 0.1,
        optimizer=sometimes(0.3, "none", "steps", "resumes-at-0", "resumes-at-1"),
    )
    return valid(spec)


def valid(spec: Spec) -> Spec:
    """The nearest job that makes sense."""
    arguments = tuple(map(_valid_argument, spec.arguments))
    if spec.wrapper == "fsdp2" and (spec.given not in PLAIN or spec.frozen == "stem"):
        # Stock FSDP2 would hook that argument alone, and its ranks reduce in different orders.
        arguments = tuple(
            replace(each, use="read")
            if each.use == "read-on-rank-0" and each.kind not in NEVER_COPIED
            else each
            for each in arguments
        )
    spec = replace(spec, arguments=arguments)
    if any(each.use in WRITES for each in arguments):
        spec = replace(spec, checkpoint="none")  # a second run would write again
    if spec.wrapper.startswith("ddp"):  # its mixed precision needs an accelerator
        spec = replace(spec, mixed=False, keeps_unsharded=False, nested=False)
    if spec.wrapper == "fsdp1-orig-params" and spec.given == "post-init" and spec.frozen == "stem":
        # That class asks whether its value needs a gradient, and in FSDP1 a frozen layer's does.
        spec = replace(spec, frozen="none")
    if spec.routing == "experts" and spec.wrapper not in ("fsdp2", "ddp-find-unused"):
        spec = replace(spec, routing="none")  # only these two let ranks use different parameters
    if spec.tied == "across-units" and spec.wrapper.startswith("fsdp1"):
        spec = replace(spec, tied="none")  # it documents that one unit must hold both
    if spec.leans_on_a_habit:  # which would hide whether a fault beside it is mended
        spec = replace(spec, optimizer="steps" if spec.optimizer != "none" else "none")
        if spec.may_be_refused:
            spec = replace(spec, routing="none", tied="none")
    is_routed = spec.wrapper == "fsdp2" and spec.routing == "experts"
    spec = replace(spec, opts_in=spec.opts_in and is_routed)
    if spec.routing in ("idle-block", "late-block") and spec.wrapper in ("ddp", "ddp-static"):
        spec = replace(spec, routing="none")  # these ask for every parameter in every backward
    return replace(spec, uses_side_output=spec.uses_side_output and spec.side_output != "none")


def _valid_argument(argument: Argument) -> Argument:
    if argument.content == "activation":
        argument = replace(argument, from_caller=False)
    if argument.use == "in-place" and argument.content != "data":
        return replace(argument, use="read")
    if argument.use in WRITES and argument.use != "in-place" and not KINDS[argument.kind].style.put:
        return replace(argument, use="read")
    return argument


def unhidden(spec: Spec) -> Spec:
    """The same job with plain tensors for its blocks' inputs and outputs, so no hook is missed."""
    side_output = "none" if spec.side_output == "none" else "tensor"
    spec = replace(spec, changes_a_view=False)
    return replace(
        spec, given="tensor", returned="tensor", result="tensor", side_output=side_output
    )


def simpler(spec: Spec) -> Iterator[Spec]:
    candidates = [replace(spec, blocks=max(1, spec.blocks - 1))]
    candidates += [replace(spec, **{f.name: getattr(Spec(), f.name)}) for f in fields(Spec)]
    for index, argument in enumerate(spec.arguments):
        plainer = [
            replace(argument, **{f.name: getattr(Argument(), f.name)}) for f in fields(argument)
        ]
        for middle in ((), *((each,) for each in plainer)):
            arguments = (*spec.arguments[:index], *middle, *spec.arguments[index + 1 :])
            candidates.append(replace(spec, arguments=arguments))
    return (each for each in dict.fromkeys(map(valid, candidates)) if each != spec)
