"""A module's imports as a set of names, so that two changes to them never collide."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from torch_overlay.patchset.diffs import Edit
from torch_overlay.planning import code

# A hunk may end inside the brackets.
_STATEMENT = re.compile(
    rb"^(?:from +([\w.]+) +)?import +(?:\(([^()]*)(?:\)|\Z)|([\w., *]+)) *(?:\n|\Z)", re.M
)
_LEAD = re.compile(rb"(?:^|(?<=[:;]))[ \t]*(?=from |import )", re.M)
_WIDTH = 88
_NAME = re.compile(rb"([\w.*]+)(?: +as +(\w+))?")
_FIRST_DEFINITION = re.compile(rb"\n(?:def |class |async def |@)")


class Binding(NamedTuple):
    module: bytes  # empty in a plain `import`
    name: bytes
    alias: bytes

    @property
    def bound(self) -> bytes:
        return self.alias or self.name.split(b".")[0]

    @property
    def spelled(self) -> bytes:
        return self.name + (b" as " + self.alias if self.alias else b"")

    @property
    def statement(self) -> bytes:
        return (b"from %s " % self.module if self.module else b"") + b"import %s\n" % self.spelled


class Statement(NamedTuple):
    start: int
    end: int
    bindings: dict[Binding, tuple[int, int]]  # with where each stands in it

    @property
    def module(self) -> bytes:
        return next(iter(self.bindings)).module


class ImportEdit(NamedTuple):
    added: frozenset[Binding]
    dropped: frozenset[Binding]


@lru_cache(maxsize=64)
def statements(source: bytes) -> list[Statement]:
    """The unindented imports above the first definition."""
    end = _FIRST_DEFINITION.search(source)
    return _statements(source[: end.start() + 1] if end else source)


@lru_cache(maxsize=512)
def _statements(head: bytes) -> list[Statement]:
    found, text = [], code.blanked(head)
    for each in _STATEMENT.finditer(text):
        if bindings := _bindings(each[0]):
            found.append(Statement(*each.span(), bindings))
    return found


@lru_cache(maxsize=4096)
def _bindings(statement: bytes) -> dict[Binding, tuple[int, int]]:
    parts = _STATEMENT.match(statement)
    assert parts
    names = _NAME.finditer(statement, *parts.span(3 if parts[2] is None else 2))
    return {Binding(parts[1] or b"", name[1], name[2] or b""): name.span() for name in names}


def bindings_in(source: bytes) -> set[Binding]:
    return {binding for statement in statements(source) for binding in statement.bindings}


def bindings_throughout(text: bytes) -> list[Binding]:
    """Of every import, at any depth, in a text that has no comments."""
    found = _STATEMENT.finditer(_LEAD.sub(b"\n", text))
    return [binding for each in found for binding in _bindings(each[0])]


@lru_cache(maxsize=4096)
def of_edit(edit: Edit) -> ImportEdit | None:
    """What the edit does to the imports; None if it does nothing to them, or anything else."""
    above, below = b"".join(edit.above), b"".join(edit.below)
    if not any(b"import " in text for text in (above, edit.old, edit.new)):
        return None
    sides = []
    for lines in (edit.old, edit.new):
        rest = bytearray(code.blanked(above + lines + below))
        found = _statements(above + lines + below)
        for start, end, _ in found:
            rest[start:end] = b" " * (end - start)
        if rest[len(above) : len(above) + len(lines)].strip():
            return None
        sides.append(frozenset(binding for statement in found for binding in statement.bindings))
    return ImportEdit(sides[1] - sides[0], sides[0] - sides[1]) if sides[0] != sides[1] else None


def net(edits: Iterable[Edit]) -> tuple[set[Binding], set[Binding]]:
    """The imports that the edits add, and those that they drop."""
    meanings = list(filter(None, map(of_edit, edits)))
    added = {binding for meaning in meanings for binding in meaning.added}
    dropped = {binding for meaning in meanings for binding in meaning.dropped}
    return added - dropped, dropped - added


def add(source: bytes, bindings: Iterable[Binding]) -> bytes:
    """Each missing one goes where PyTorch's formatter would put it, if `drop` can undo that."""
    for binding in sorted(set(bindings) - bindings_in(source)):
        same = (s for s in statements(source) if binding.module and s.module == binding.module)
        joined = (_joined(source, statement, binding) for statement in same)
        undoable = (text for text in joined if text and drop(text, [binding]) == source)
        source = next(undoable, None) or _apart(source, binding)
    return source


def drop(source: bytes, bindings: Iterable[Binding]) -> bytes:
    for binding in sorted(bindings):
        statement = next((s for s in statements(source) if binding in s.bindings), None)
        if statement is None:
            continue
        start, end = (statement.start + at for at in statement.bindings[binding])
        if len(statement.bindings) == 1 or _is_tidy(source, statement):
            rest = [other for other in statement.bindings if other != binding]
            source = source[: statement.start] + _formatted(rest) + source[statement.end :]
        elif source.endswith(b"\n    ", 0, start) and source.startswith(b",\n", end):
            source = source[: start - 4] + source[end + 2 :]
        elif comma := re.compile(rb" *, *").match(source, end):
            source = source[:start] + source[comma.end() :]
        else:
            source = source[: source.rindex(b",", 0, start)] + source[end:]
    return source


def _formatted(bindings: Sequence[Binding]) -> bytes:
    if not bindings:
        return b""
    start = b"from %s import " % bindings[0].module if bindings[0].module else b"import "
    line = start + b", ".join(binding.spelled for binding in bindings)
    if len(line) <= _WIDTH or not bindings[0].module:
        return line + b"\n"
    return b"%s(\n%s)\n" % (start, b"".join(b"    %s,\n" % each.spelled for each in bindings))


def _is_tidy(source: bytes, statement: Statement) -> bool:
    return source[statement.start : statement.end] == _formatted(list(statement.bindings))


def _joined(source: bytes, statement: Statement, binding: Binding) -> bytes | None:
    names = list(statement.bindings)
    at = sum(other.name.lower() <= binding.name.lower() for other in names)
    if any(each.name == b"*" for each in (binding, *names)):
        return None
    if _is_tidy(source, statement):
        text = _formatted([*names[:at], binding, *names[at:]])
        return source[: statement.start] + text + source[statement.end :]
    offset = (
        statement.start + statement.bindings[names[at]][0] if at < len(names) else statement.end - 1
    )
    line = source.rfind(b"\n", 0, offset) + 1
    is_one_a_line = line > statement.start and source[:line].rstrip()[-1:] in b"(,"
    return source[:line] + b"    %s,\n" % binding.spelled + source[line:] if is_one_a_line else None


@lru_cache(maxsize=4096)
def _order(binding: Binding) -> tuple[int, bool, bytes]:
    """As PyTorch sorts them. The first number is that of the group between blank lines."""
    path = binding.module or binding.name
    top = path.split(b".")[0].decode()
    is_standard = top in sys.stdlib_module_names or top == "typing_extensions"
    group = {"__future__": 0, "torch": 3, "": 4}.get(top, 1 if is_standard else 2)
    return group, bool(binding.module), path.lower()


def _apart(source: bytes, binding: Binding) -> bytes:
    found, own = [(_order(next(iter(s.bindings))), s) for s in statements(source)], _order(binding)
    near = [(order, s) for order, s in found if order[0] == own[0]] or found
    earlier = [s.end for order, s in near if order <= own]
    if earlier or near:
        at = earlier[-1] if earlier else near[0][1].start
    else:
        first_code = re.search(rb"\S", code.blanked(source))
        at = first_code.start() if first_code else len(source)
    return source[:at] + _formatted([binding]) + source[at:]


def mentioned(bindings: Iterable[Binding], text: bytes) -> set[Binding]:
    return {
        binding
        for binding in bindings
        if binding.bound in text and re.search(rb"(?<![\w.])%s\b" % re.escape(binding.bound), text)
    }


def missed(source: bytes, bindings: Collection[Binding]) -> set[Binding]:
    """Those of the bindings whose name the source uses, but does not bind."""
    if not mentioned(bindings, source) or not mentioned(bindings, code.only(source)):
        return set()
    return {binding for binding in bindings if binding.bound.decode() in unbound_in(source)}


@lru_cache(maxsize=1024)
def unbound_in(source: bytes) -> set[str]:
    """The names that it takes from its module, and does not bind there. So also the builtins."""
    import symtable

    try:
        tables = [module := symtable.symtable(source.decode(errors="replace"), "patched", "exec")]
    except (SyntaxError, ValueError):
        return set()
    used, bound = set(), set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is not module and not symbol.is_global():
                continue
            if symbol.is_assigned() or symbol.is_imported():
                bound.add(symbol.get_name())
            elif symbol.is_referenced():
                used.add(symbol.get_name())
    return used - bound
