"""Finds the few fixes among many that bring an effect about. Pure."""

from collections.abc import Callable, Sequence


def responsible(names: Sequence[str], shows: Callable[[frozenset[str]], bool]) -> list[str]:
    """Those that show the effect together, with none to spare. Empty if it does not come again.

    `names` are in series order, and with none of them the effect is known to be absent.
    """
    found: list[str] = []
    while names:
        low, high = 0, len(names)  # the first `low` are too few
        while high - low > 1:
            middle = (low + high) // 2
            if shows(frozenset([*found, *names[:middle]])):
                high = middle
            else:
                low = middle
        found.insert(0, names[high - 1])
        names = names[: high - 1]
        if shows(frozenset(found)):
            return found
        if not shows(frozenset([*found, *names])):
            break
    return []
