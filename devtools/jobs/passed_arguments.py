"""Source text that sees how a wrapper passes an argument on, and has the unwrapped copy do so too.

Stock torch copies some containers and casts some tensors on their way into a unit. That is no
fault, but it changes what a job computes. So a wrapped run records what each unit received, the
judge checks that record by itself, and the unwrapped copy is then passed its arguments alike.
"""

from devtools.jobs.containers import KINDS, get, make
from devtools.jobs.specs import Argument, Spec
from devtools.jobs.text import body

_PASSING = '''\
def send(name, container):
    SENT[name] = container, ARGUMENTS[name].value_of(container)


def receive(name, container, unit, is_last):
    """A recompute comes here again, and finds its entry made."""
    argument, key = ARGUMENTS[name], f"{name} to {unit} in {JOB.step} {is_last}"
    value = argument.value_of(container)
    if JOB.wrapped:
        sent, sent_value = SENT[name]
        seen = {"copied": container is not sent, "replaced": value is not sent_value}
        seen |= {"sent": describe(sent_value), "received": describe(value)}
        RECORD["passed"].setdefault(key, seen)
    elif seen := JOB.passed.get(key):
        if argument.is_data and seen["replaced"] and value is not None and seen["received"]:
            value = value.to(getattr(torch, seen["received"].split()[0]), copy=True)
        if seen["copied"] and not (JOB.writes_reach_the_caller and argument.is_written_back):
            return argument.copy(container, value)
    return container


def describe(tensor):
    return None if tensor is None else f"{str(tensor.dtype)[6:]} {tensor.device.type}"
'''


def parts(spec: Spec) -> list[str]:
    if not spec.arguments:
        return []
    classes = [_class(name.title(), argument) for name, argument in spec.named_arguments.items()]
    entries = ", ".join(f"'{name}': {name.title()}()" for name in spec.named_arguments)
    return [*classes, f"ARGUMENTS = {{{entries}}}\nSENT = {{}}", _PASSING]


def _class(name: str, argument: Argument) -> str:
    style = KINDS[argument.kind].style
    value = get(argument.kind, "box")
    if argument.use == "pop":
        value += f" if {style.has.format('box')} else None"
    if style.put:
        copy = ["box = copy.copy(box)", "if value is not None:"]
        copy += [f"    {get(argument.kind, 'box')} = value", "return box"]
    else:  # nothing can be written into it, so only another tensor makes a difference
        copy = [f"return box if value is self.value_of(box) else {make(argument.kind, 'value')}"]
    facts = f"is_data = {argument.content == 'data'}\n"
    facts += f"is_written_back = {argument.use in ('write', 'pop')}"
    methods = [body("def value_of(self, box):", [f"return {value}"])]
    methods += [body("def copy(self, box, value):", copy)]
    return body(f"class {name}:", ["\n\n".join([facts, *methods])])
