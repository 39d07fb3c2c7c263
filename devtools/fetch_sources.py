"""Fetch the Python sources of torch releases, and print the folder of each."""

from devtools import script
from torch_overlay.authoring import sources
from torch_overlay.patchset import versions


def main() -> int:
    parser = script.parser("sources", __doc__)
    parser.add_argument("releases", nargs="+", metavar="RELEASE", help="such as 2.10, or `all`")
    names = parser.parse_args().releases
    for name in versions.RELEASES if names == ["all"] else names:
        print(sources.fetch(versions.resolve(name)), flush=True)
    return 0


if __name__ == "__main__":
    script.run(main)
