"""Nets as values, and what a notebook shows."""

import copy
import pickle
import shutil
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pytest

import doppio
from doppio import _notebook

HOSTILE = '</td><script>alert("&amp;")</script>\\N"]; x -> {y}'
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="it needs dot")


def bundle_of(shown: Any) -> Any:
    return shown._repr_mimebundle_(include=None, exclude=None)


def html_of(shown: Any) -> Any:
    return shown._repr_html_()


def chain(length: int) -> doppio.Net:
    return doppio.Net(
        [doppio.Operator("Negative", f"x{i}", f"x{i + 1}") for i in range(length)]
    )


def loop(scale: float = 0.1) -> doppio.Net:
    body = doppio.Net([doppio.Operator("Scale", "a", "b", scale=scale)], "b", "a")
    net = doppio.Net(outputs=["y"])
    net.add("GivenTensorFill", [], "x", shape=[2], values=[float("nan"), 1.0])
    net.add("Scan", "x", "y", body=body, num_carried=0)
    return net


@pytest.mark.parametrize("value", [doppio.Net(), loop(), loop().operators[1]])
def test_pickles_and_copies_are_equal(value: Any) -> None:
    pickles = [pickle.dumps(value, n) for n in range(pickle.HIGHEST_PROTOCOL + 1)]
    for other in [*map(pickle.loads, pickles), copy.copy(value), copy.deepcopy(value)]:
        assert other == value and other is not value and str(other) == str(value)


def test_comparison() -> None:
    net = loop()
    other = copy.deepcopy(net)
    other.add("Negative", "y", "z")
    assert net == loop() and net != other and net != loop(0.2)
    assert net not in [None, "net", net.operators[0]]
    a = doppio.Operator("ReduceSum", "x", "y", axes=[0], keepdims=0)
    b = doppio.Operator("ReduceSum", "x", "y", keepdims=0, axes=[0])
    assert len({a, b, doppio.Operator("ReduceSum", "x", "y")}) == 2
    with pytest.raises(TypeError, match="unhashable"):
        hash(net)


@needs_graphviz
def test_a_net_shows_its_drawing_with_names_as_text() -> None:
    net = doppio.Net([doppio.Operator("Negative", HOSTILE, "y")])
    for shown in [net, doppio.draw(doppio.Workspace(), net)]:
        bundle = bundle_of(shown)
        svg = ElementTree.fromstring(bundle["image/svg+xml"].encode())
        texts = [node.text for node in svg.findall(".//{*}text") if node.text]
        assert sorted(text for text in texts if text.strip()) == [
            HOSTILE,
            "Negative",
            "y",
        ]
        assert svg.find(".//{*}script") is None


def test_a_summary_shows_a_table_with_names_as_text() -> None:
    workspace = doppio.Workspace()
    workspace.feed_parameters({"w": np.ones((1000, 2), "float32")})
    net = doppio.Net([doppio.Operator("MatMul", ["x", "w"], HOSTILE)])
    table = html_of(workspace.summarize(net, {"x": (1, 1000)}))
    cells = ElementTree.fromstring(f"<div>{table}</div>").findall(".//td")
    assert [cell.text for cell in cells] == [
        HOSTILE,
        "MatMul",
        "[1, 2]",
        "2,000",
        "2,000",
    ]


@pytest.mark.parametrize("dot", [None, "exit 1", "exec /bin/sleep 60"])
def test_without_a_drawing_a_net_shows_its_outline(
    dot: str | None, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    if dot:
        (tmp_path / "dot").write_text(f"#!/bin/sh\n{dot}\n")
        (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(_notebook, "MOST_SECONDS", 0.05)
    outline = "Net of 1 operator\n  x1 = Negative(x0)"
    assert bundle_of(chain(1)) == {"text/plain": outline}


def test_a_large_or_a_broken_net_is_only_listed() -> None:
    large, broken = chain(5000), doppio.Net.parse('op { type: "Unheard" }')
    [outline] = bundle_of(large).values()
    assert outline.startswith("Net of 5000 operators") and len(outline) < 2000
    assert list(bundle_of(broken)) == ["text/plain"]
    workspace = doppio.Workspace()
    assert list(bundle_of(doppio.draw(workspace, large))) == ["text/plain"]
    table = html_of(workspace.summarize(large, {"x0": (1,)}))
    assert table.count("<tr>") == 203 and "4,800 more rows" in table
