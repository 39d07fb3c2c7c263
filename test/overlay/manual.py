"""Reads our Markdown: its shell commands with the output that it shows, its links and anchors."""

import re
from dataclasses import dataclass, field
from pathlib import Path

FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
SCRIPTS = ("sh", "bash", "shell")


@dataclass
class Command:
    text: str
    shown: list[str] = field(default_factory=list)  # the lines of output under it


def commands_in(markdown: str) -> list[Command]:
    commands: list[Command] = []
    for language, block in FENCED.findall(markdown):
        if language not in (*SCRIPTS, "console"):
            continue
        for line in re.sub(r"\s*\\\n\s*", " ", block).splitlines():
            line = line.strip()
            if language in SCRIPTS or line.startswith("$ "):
                if text := re.sub(r"(^|\s+)#.*", "", line.removeprefix("$ ")):
                    commands.append(Command(text))
            elif line:
                commands[-1].shown.append(line)
    return commands


def lines_not_printed(shown: list[str], output: str) -> list[str]:
    """In a line of the manual, `...` stands for any text, and a space for any spacing."""
    printed = " ".join(output.split())
    missing = []
    for line in shown:
        pieces = " ".join(line.split()).split("...")
        if not re.search(".*".join(map(re.escape, pieces)), printed):
            missing.append(line)
    return missing


def anchors_in(markdown: str) -> set[str]:
    """As GitHub makes them from headings."""
    anchors: set[str] = set()
    for heading in re.findall(r"^#+ (.*)", FENCED.sub("", markdown), re.M):
        anchor = stem = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        anchors.add(anchor)
    return anchors


def broken_links(page: Path) -> list[str]:
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose):
        if re.match(r"\w+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target.read_text())):
            broken.append(link)
    return broken
