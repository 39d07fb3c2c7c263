"""The `torch-overlay` program."""

import gc
import sys


def start() -> int:
    # A command makes many small objects and few cycles: collecting would take a tenth of `status`.
    gc.set_threshold(200_000)
    from torch_overlay.cli import main

    code = main()
    gc.freeze()
    return code


if __name__ == "__main__":
    sys.exit(start())
