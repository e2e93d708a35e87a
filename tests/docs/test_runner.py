"""The runner keeps a page's order and variables, and notices a wrong block."""

import pytest
from pages import read_blocks
from runner import BlockFailed, PageRun


def fenced(language, code, marker=""):
    return f"{marker}\n```{language}\n{code}\n```\n"


@pytest.fixture
def run(installation, tmp_path):
    def run_page(*blocks):
        page = tmp_path / "page.md"
        page.write_text("".join(blocks))
        PageRun(installation, tmp_path).run(read_blocks(page))
        return tmp_path / "checkout"

    return run_page


def test_languages_take_turns_and_keep_their_variables(run):
    append = 'std::ofstream("log", std::ios::app) << Twice(n++);'
    twice = "#include <fstream>\nint Twice(int n) {\n  return 2 * n;\n}"
    folder = run(
        fenced("text", "<", "<!-- file: log -->"),
        fenced("sh", "word=a; printf $word >>log"),
        fenced("cpp", f"{twice}\nint n = 1;\n{append}"),
        fenced("python", "log = open('log', 'a'); print(end='p', file=log, flush=1)"),
        fenced("sh", "printf skipped >>log", "<!-- not run: a reason -->"),
        fenced("cpp", append, "<!-- not run: a reason -->"),
        fenced("cpp", append),
        fenced("", "$ printf $word >>log\nwhat it prints"),
        fenced("python", "print(end='>', file=log, flush=1)"),
    )
    assert (folder / "log").read_text() == "<\na2p4a>"


@pytest.mark.parametrize(
    "block",
    [
        fenced("sh", "false\ntrue"),
        fenced("sh", "false && true"),
        fenced("sh", "exit 0"),
        fenced("sh", "if", "<!-- not run: a reason -->"),
        fenced("python", "1 / 0"),
        fenced("cpp", "throw 1;"),
        fenced("cpp", "doppio::Workspace unincluded;", "<!-- not run: a reason -->"),
        fenced("c", "int main(void) { return 1; }"),
        fenced("", 'op { tpye: "Relu" }'),
        fenced("pbtxt", 'op { type: "Reul" }'),
    ],
)
def test_a_wrong_block_fails_with_its_place(run, block):
    with pytest.raises(BlockFailed, match=r"page\.md:3 failed"):
        run(block)


@pytest.mark.parametrize(
    "block", [fenced("pyhton", "1"), fenced("sh", "true", "<!-- not run -->")]
)
def test_a_misspelt_language_or_marker_is_refused(run, block):
    with pytest.raises(ValueError, match=r"page\.md:3"):
        run(block)
