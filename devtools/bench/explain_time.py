"""Time and peak memory of `explain` on logs of 10 MB and 1 GB, beside a loop over their lines."""

import os
import subprocess
import sys
import tempfile
import time

from devtools import script
from devtools.bench import common
from torch_overlay.errors import OverlayError

_STEP = "[rank{0}]: step {1} | loss 2.{1} | lr 3e-4 | 41,000 tokens/s | memory 61.2 GiB\n"
_RETRY = (
    '[rank{0}]: Traceback (most recent call last):\n[rank{0}]:   File "data.py", line 3, in read\n'
    "[rank{0}]: OSError: shard {1} is busy\n"
)
_END = "[rank0]: AttributeError: 'FSDPParam' object has no attribute '_unsharded_param'\n"


def _measure(*command: str) -> tuple[float, float]:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise OverlayError("the error at the end of the log was not found")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> int:
    args = common.parser("bench-explain", __doc__, python=False).parse_args()
    found: dict[str, float] = {}
    for name, size in (("10mb", 10**7), ("1gb", 10**9)):
        with tempfile.NamedTemporaryFile("w") as log:
            count = 0
            while log.tell() < size:
                count += 1
                log.write(_STEP.format(count % 64, count) * 1000 + _RETRY.format(count % 64, count))
            print(_END, file=log, flush=True)
            ours = _measure("-m", "torch_overlay", "explain", log.name)
            bare = _measure("-c", "import sys\nfor _ in open(sys.argv[1]): pass", log.name)
        found |= {f"seconds_{name}": ours[0], f"mib_{name}": ours[1], f"bare_{name}": bare[0]}
    script.show(found, common.print_figures, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
