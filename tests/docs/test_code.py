"""The code in the manual works. README.md in this folder has the rules."""

from pathlib import Path

import pytest
from pages import manual_pages, with_fixture
from runner import PageRun

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("page", manual_pages(), ids=lambda page: page.name)
def test_page(page, installation, tmp_path):
    PageRun(installation, tmp_path).run(with_fixture(page, FIXTURES / page.name))


def test_each_fixture_has_its_page():
    pages = {page.name for page in manual_pages()}
    assert {fixture.name for fixture in FIXTURES.glob("*.md")} <= pages
