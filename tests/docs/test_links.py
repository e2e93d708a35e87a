"""Each relative link in the manual leads to a file, and to a heading there."""

import functools
import re

from pages import HEADING, ROOT, prose


@functools.cache
def anchors(page):
    """As GitHub makes them."""
    found = set()
    for heading in HEADING.findall(prose(page)):
        words = re.sub(r"\]\(.*?\)|[^\w\- ]", "", heading.lower()).replace(" ", "-")
        anchor, repeats = words, 0
        while anchor in found:
            repeats += 1
            anchor = f"{words}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        if not target.exists():
            yield link
        elif anchor and target.suffix == ".md" and anchor not in anchors(target):
            yield link


def test_all_links_resolve():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    broken = [f"{page.name}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# C++, `x`\n[a](#c-x) [b](page.md#c) [c](none.md) `[d](e)`\n")
    assert list(broken_links(page)) == ["page.md#c", "none.md"]
