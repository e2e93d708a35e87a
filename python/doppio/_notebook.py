"""What a notebook shows of a net, a drawing and a summary."""

import html
import subprocess
from collections.abc import Iterator, Sequence

from doppio._core import Error, Net, Summary, Workspace, draw

# Graphviz's time grows much faster than the graph, and nobody reads a larger one.
MOST_OPERATORS = 300
MOST_STATEMENTS = 2000
MOST_SECONDS = 5
MOST_ROWS = 200


def _svg(dot: str) -> str | None:
    if dot.count("\n") > MOST_STATEMENTS:
        return None
    try:
        done = subprocess.run(
            ["dot", "-Tsvg"],
            input=dot.encode(),
            capture_output=True,
            timeout=MOST_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")


def drawing_bundle(dot: str) -> dict[str, str]:
    if svg := _svg(dot):
        return {"image/svg+xml": svg, "text/plain": "A drawing of a net"}
    return {
        "text/plain": "This drawing is too large to show, or Graphviz's dot is not"
        " installed. Its method `write` saves it."
    }


def net_bundle(net: Net, operators: int) -> dict[str, str]:
    bundle = {"text/plain": repr(net)}
    try:
        if 0 < operators <= MOST_OPERATORS and (
            svg := _svg(draw(Workspace(), net).dot)
        ):
            bundle["image/svg+xml"] = svg
    except Error:
        pass  # A net with a mistake in it is still worth listing.
    return bundle


def _rows(layers: Sequence[Summary.Layer], depth: int = 0) -> Iterator[list[str]]:
    for layer in layers:
        parameters = f"{layer.parameters:,}"
        if layer.shared_parameters:
            parameters += f" ({layer.shared_parameters:,} shared)"
        yield [
            "\N{EM SPACE}" * depth + layer.name,
            layer.type,
            "?" if layer.shape is None else str(layer.shape),
            parameters,
            f"{layer.multiply_adds:,}",
            ", ".join(sorted(layer.devices)),
        ]
        yield from _rows(layer.inner, depth + 1)


def summary_table(summary: Summary) -> str:
    rows = list(_rows(summary.layers))
    columns = 6 if any(row[5] for row in rows) else 5
    if (hidden := len(rows) - MOST_ROWS) > 0:
        half = MOST_ROWS // 2
        rows[half:-half] = [[f"{hidden:,} more rows", "", "", "", "", ""]]

    def line(tag: str, cells: list[str]) -> str:
        sides = ["left"] * 3 + ["right"] * 3
        inside = "".join(
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells[:columns])
        )
        return f"<tr>{inside}</tr>\n"

    head = ["Layer", "Type", "Output shape", "Parameters", "Multiply-adds", "Device"]
    total = [f"{summary.parameters:,}", f"{summary.multiply_adds:,}"]
    return (
        f"<table>\n<thead>{line('th', head)}</thead>\n"
        f"<tbody>{''.join(line('td', row) for row in rows)}</tbody>\n"
        f"<tfoot>{line('th', ['Total', '', '', *total, ''])}</tfoot>\n</table>\n"
        f"<p>Peak activation memory: {summary.peak_activation_bytes:,} bytes</p>"
    )
