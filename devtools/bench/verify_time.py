"""Time `verify --quick`, for one fix and for the safe ones, in turns with `import torch`."""

import statistics
import sys

from devtools import script
from devtools.bench import common

ONE_FIX = "fsdp2-dataclass"


def measure(python: str, rounds: int) -> dict[str, float]:
    verify = [sys.executable, "-m", "torch_overlay", "verify", "--quick", "--python", python]
    imports: list[float] = []
    one_fix: list[float] = []
    safe_fixes: list[float] = []
    for _ in range(rounds):
        for times, command in ((one_fix, [*verify, ONE_FIX]), (safe_fixes, verify)):
            imports += [common.seconds_of([python, "-c", "import torch"]) for _ in range(3)]
            times.append(common.seconds_of(command))
    unit, one, safe = map(statistics.median, (imports, one_fix, safe_fixes))
    seconds = {"import_torch": unit, "one_fix": one, "safe_fixes": safe}
    return seconds | {"one_fix_ratio": one / unit, "safe_fixes_ratio": safe / unit}


def main() -> int:
    args = common.parser("bench-verify", __doc__, rounds=1).parse_args()
    script.show(measure(common.python(args), args.rounds), common.print_figures, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
