"""What the development scripts share: options, errors and output. Standard library only."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from torch_overlay.errors import OverlayError


def parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"scripts/{name}", description=description)


def show(figures: Any, as_text: Callable[[Any], None], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        as_text(figures)


def write_module(module: ModuleType, text: str) -> None:
    """Replace the source of a generated module."""
    Path(str(module.__file__)).write_text(text, encoding="utf-8")
    print(f"wrote {module.__file__}")


def run(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except (OverlayError, OSError, subprocess.SubprocessError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
