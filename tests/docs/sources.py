"""Joins the blocks of one language into the source of one program.

The program stops itself with SIGSTOP after each block. So it keeps its variables
while the page's blocks in other languages take their turns.
"""

import re
from collections.abc import Iterator

from pages import Block

# The first line of something that C++ does not allow inside a function.
DEFINITION = re.compile(
    r"(namespace|template|extern|struct|class|DOPPIO_CHECK_OPERATORS)\b"
    r"|(?!(for|if|while|switch|else|try|catch)\b)\w[\w:<>,&* ]*\([^=]*\)[a-z ]*\{( |$)"
)


def has_main(block: Block) -> bool:
    return block.kind in ("c", "cpp") and "int main(" in block.code


def python_source(blocks: list[Block]) -> str:
    source = "import os, signal\nnames = {'__name__': '__main__'}\n"
    for block in blocks:
        numbered = "\n" * (block.line - 1) + block.code
        source += f"code = compile({numbered!r}, {str(block.path)!r}, 'exec')\n"
        if not block.why_not_run:
            source += "exec(code, names)\n"
        source += "os.kill(os.getpid(), signal.SIGSTOP)\n"
    return source


def shell_source(blocks: list[Block]) -> str:
    source = "set -euo pipefail\n"
    for block in blocks:
        if block.why_not_run:
            source += f"if false; then\n{block.code}fi\n"
        else:
            # -e lets the left side of && fail, and leaves that in the status.
            source += f"{block.code}(($? == 0))\n"
        source += "kill -STOP $$\n"
    return source


def _lines(block: Block) -> Iterator[tuple[bool, str]]:
    """Each line after its #line, and whether it belongs outside of main."""
    depth, in_definition = 0, False
    for number, line in enumerate(block.code.splitlines(), block.line):
        code = re.sub(r'"(\\.|[^"\\])*"|//.*', "", line).rstrip()
        in_definition |= depth == 0 and bool(DEFINITION.match(code))
        is_directive = depth == 0 and code.startswith(("#", "using "))
        yield in_definition or is_directive, f'#line {number} "{block.path}"\n{line}\n'
        depth += sum(map(code.count, "{(")) - sum(map(code.count, "})"))
        if depth == 0 and code.endswith(("}", ";")):
            in_definition = False


def c_source(blocks: list[Block]) -> str:
    """For C and C++. Each block is a scope inside the one before it.

    So it may use the variables of earlier blocks, or declare their names anew.
    """
    outside, inside = "#include <signal.h>\n", "int main(void) {\n"
    for block in blocks:
        lines = list(_lines(block))
        outside += "".join(line for is_outside, line in lines if is_outside)
        body = "".join(line for is_outside, line in lines if not is_outside)
        inside += f"{{ if (0) {{\n{body}}}\n" if block.why_not_run else f"{{\n{body}"
        inside += "raise(SIGSTOP);\n"
    return outside + inside + "}" * len(blocks) + "}\n"
