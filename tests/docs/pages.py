"""Finds the fenced blocks of a Markdown page, and what each one is."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# From the word after a fence to the kind of block. Text is only shown. Any other
# word is an error, so that a misspelt one cannot keep a block from running.
KINDS = {
    "python": "python",
    "sh": "sh",
    "cpp": "cpp",
    "c": "c",
    "pbtxt": "net",
    "": "text",
    "text": "text",
    "cmake": "text",
    "csv": "text",
    "json": "text",
}
FENCE = re.compile(r"^( *)```(\S*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)
COMMENT = re.compile(r"<!-- *(.*?) *-->\s*\Z")
NET_TEXT = re.compile(r"(#.*\n)*((op|network|declaration) \{|(name|external_\w+): )")


@dataclass(frozen=True)
class Block:
    path: Path
    line: int  # Of the first line of code.
    heading: str  # The last one before it.
    kind: str
    code: str
    why_not_run: str = ""
    file: str = ""  # The file that it is saved as, in place of being run.

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


def manual_pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(path: Path) -> str:
    return FENCE.sub("", path.read_text())


def _kind_and_code(language: str, code: str) -> tuple[str, str]:
    if language == "" and NET_TEXT.match(code):
        return "net", code
    if language == "" and code.startswith("doppio "):
        return "sh", code
    if language in ("", "console") and code.startswith("$ "):
        # The lines of output become empty, so that the commands keep their numbers.
        lines = re.findall(r"^(?:\$ ((?:.*\\\n)*.*)|.*)\n", code, re.MULTILINE)
        return "sh", "\n".join(lines) + "\n"
    return KINDS.get(language, ""), code


def read_blocks(path: Path) -> list[Block]:
    text = path.read_text()
    if "```" in prose(path):
        raise ValueError(f"{path} has a fence that does not close a block")
    blocks = []
    heading, end = "", 0
    for fence in FENCE.finditer(text):
        before, end = text[end : fence.start()], fence.end()
        heading = [heading, *HEADING.findall(before)][-1]
        line = text.count("\n", 0, fence.start(3)) + 1
        kind, code = _kind_and_code(fence[2], textwrap.dedent(fence[3]))
        if not kind:
            raise ValueError(f'{path}:{line}: the language "{fence[2]}" is unknown')
        comment = COMMENT.search(before)
        marker, _, value = comment[1].partition(": ") if comment else ("", "", "")
        if comment and not (marker in ("not run", "file") and value):
            raise ValueError(f'{path}:{line}: write "not run: WHY" or "file: NAME"')
        why_not_run = value if marker == "not run" else ""
        file = value if marker == "file" else ""
        blocks.append(Block(path, line, heading, kind, code, why_not_run, file))
    return blocks


def with_fixture(page: Path, fixture: Path) -> list[Block]:
    """The page's blocks, with those of its fixture among them.

    A fixture is a page too. Its blocks come first, except those under the heading
    "Before: HEADING", which come before that section, and those under "After".
    """
    blocks = read_blocks(page)
    extra = read_blocks(fixture) if fixture.exists() else []
    sections = [f"Before: {block.heading}" for block in blocks]

    def place(block: Block) -> float:
        if block.heading == "After":
            return len(blocks)
        if not block.heading.startswith("Before: "):
            return -1
        if block.heading not in sections:
            raise ValueError(f"{block}: {page} has no block under that heading")
        return sections.index(block.heading) - 0.5

    placed = [*((place(block), block) for block in extra), *enumerate(blocks)]
    return [block for _, block in sorted(placed, key=lambda pair: pair[0])]
