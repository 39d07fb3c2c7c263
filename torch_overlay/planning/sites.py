"""The place of one edit in a file, and whether the edit has been made there."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from torch_overlay.patchset.diffs import Edit, Hunk
from torch_overlay.planning import code, hunk_search, imports, scopes

Form = Callable[[bytes], bytes]  # what of a text is compared

SHORTEST_ANCHOR = 8

squeezed = lru_cache(maxsize=1024)(code.squeezed)


def literal(text: bytes) -> bytes:
    return text


@dataclass(frozen=True)
class Site:
    text: bytes
    hunk: Hunk
    edit: Edit
    undoing: Edit  # the same edit backwards, whose context has the hunk's other edits made

    def is_made(self, form: Form = literal) -> bool:
        """The new lines stand beside one of their neighbours, and the old ones not between two."""
        text, new = form(self.text), form(self.edit.new)
        has = hunk_search.occurrences if form is literal and new else hunk_search.has
        if not has(text, new) or self.is_unmade(form):
            return False
        aboves, belows = self._neighbours(form)
        beside = [above + new for above in aboves if above]
        beside += [new + below for below in belows if below]
        return not new or not beside or any(has(text, lines) for lines in beside)

    def is_unmade(self, form: Form = literal) -> bool:
        text, old, new = form(self.text), form(self.edit.old), form(self.edit.new)
        around = list(product(*self._neighbours(form)))
        if not any(hunk_search.has(text, a + old + b) for a, b in around if a + old + b):
            return False
        if not new or not any(hunk_search.has(text, a + new + b) for a, b in around):
            return True
        # Both forms are there, as in two functions that are alike. The whole context decides.
        if form is not literal and form(self.hunk.after) in text:
            return False
        aboves = {form(b"".join(edit.above)) for edit in (self.edit, self.undoing)}
        belows = {form(b"".join(edit.below)) for edit in (self.edit, self.undoing)}
        for above, below in product(aboves, belows):
            # New lines that end as the ones above them do, in a decorator say, look like old ones.
            elsewhere = text.replace(above + new + below, b"\0\n")
            if (old or (above and below)) and above + old + below in elsewhere:
                return True
        return False

    @property
    def changes_code(self) -> bool:
        return code.only(self.edit.old).strip(b"\n") != code.only(self.edit.new).strip(b"\n")

    @property
    def is_in_its_function(self) -> bool:
        """False if the new lines stand between their neighbours only in another function."""
        above, below = nearest_context(self.undoing)
        starts = hunk_search.occurrences(self.text, above + self.edit.new + below)
        places = [start + len(above) for start in starts] if self.edit.new.strip() else []
        return not places or any(scopes.admits(self.text, p, self.hunk, self.edit) for p in places)

    @property
    def is_past_a_neighbour(self) -> bool:
        """Whether a statement that the new ones must follow, or precede, is on their other side."""
        new = squeezed(self.edit.new)
        is_unique = bool(new) and squeezed(self.text).count(new) == 1
        if not is_unique or scopes.OPENS_A_DEFINITION.match(self.edit.new):
            return False
        # A neighbour may have gone into a helper, which can stand anywhere.
        functions = map(code.squeezed, re.split(rb"(?m)^(?= *def )", self.text))
        if not (text := next((each for each in functions if new in each), b"")):
            return False
        own, around = text.index(new), squeezed(self.hunk.after)
        above = anchor(reversed(self.undoing.above), around, text)
        below = anchor(self.undoing.below, around, text)
        return (above is not None and above > own) or (below is not None and below < own)

    def _neighbours(self, form: Form) -> tuple[set[bytes], set[bytes]]:
        before, after = nearest_context(self.edit), nearest_context(self.undoing)
        return {form(before[0]), form(after[0])}, {form(before[1]), form(after[1])}


def of_hunk(text: bytes, hunk: Hunk) -> Iterator[Site]:
    """Without the edits of imports, which come and go by their meaning."""
    for edit, undoing in zip(hunk.edits, hunk.reversed.edits, strict=True):
        if not imports.of_edit(edit):
            yield Site(text, hunk, edit, undoing)


def anchor(lines: Iterable[bytes], before: bytes, now: bytes) -> int | None:
    """The offset in `now` of the first of these lines that both squeezed texts have just once."""
    for line in map(code.squeezed, lines):
        if len(line) >= SHORTEST_ANCHOR and before.count(line) == now.count(line) == 1:
            return now.index(line)
    return None


@lru_cache(maxsize=4096)
def nearest_context(edit: Edit) -> tuple[bytes, bytes]:
    """As far as the first line of code on each side."""
    above = b"".join(hunk_search.to_first_code(edit.above[::-1])[::-1])
    return above, b"".join(hunk_search.to_first_code(edit.below))
