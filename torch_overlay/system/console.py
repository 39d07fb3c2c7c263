"""Text and tables on stdout, notes on stderr."""

import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence


def printable(text: str) -> str:
    """Text from a user's files cannot move the cursor, recolour the terminal or break XML."""
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say(text: str) -> None:
    print(printable(text))


def paragraph(text: str, indent: str = "") -> None:
    """Wrapped to the terminal, but never inside a name."""
    lines = textwrap.wrap(
        printable(text),
        shutil.get_terminal_size().columns,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    print("\n".join(lines))


def table(rows: Sequence[Sequence[str]], headings: Mapping[int, str] | None = None) -> None:
    """`headings` stand above the rows with those numbers."""
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        if headings and number in headings:
            print("\n" + " ".join(printable(headings[number]).split()))
        print("  ".join(map(str.ljust, row, widths)).rstrip())
