import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import doppio

# y is the total of all x before this one.
TOTAL = """
op { type: "Add" input: ["total", "x"] output: "next_total" }
op { type: "Sub" input: ["next_total", "x"] output: "y" }
external_input: ["x", "total", "spare"]
external_output: ["y", "next_total"]
declaration { name: "x" data_type: FLOAT dims: -1 }
declaration { name: "total" data_type: FLOAT dims: 2 }
"""


def floats(*values: float) -> Any:
    return np.array(values, "float32")


@pytest.fixture
def path(tmp_path: Path) -> Path:
    (tmp_path / "total.pbtxt").write_text(TOTAL)
    return tmp_path / "total.pbtxt"


@pytest.fixture
def session(path: Path) -> doppio.Session:
    return doppio.Session(str(path), threads=2, carry={"total": "next_total"})


def test_state_is_carried_and_the_arrays_are_the_callers(
    session: doppio.Session,
) -> None:
    for _ in range(2):
        results = [session.run({"x": floats(1, 2)}) for _ in range(4)]
        assert [list(one) for one in results] == [["y"]] * 4
        assert_array_equal(
            [one["y"] for one in results], [[0, 0], [1, 2], [2, 4], [3, 6]]
        )
        results[-1]["y"][:] = -1
        session.get_state("total")[:] = -1
        assert_array_equal(session.get_state("total"), [4, 8])
        session.reset()


def test_state_is_fed_or_set(session: doppio.Session) -> None:
    total = floats(5, 6)
    session.run(MappingProxyType({"x": floats(1), "total": total, "spare": [1]}))
    total[:] = 0
    assert_array_equal(session.run({"x": floats(1, 9, 2)[::2]})["y"], [6, 7])
    session.set_state("total", total)
    assert_array_equal(session.run({"x": floats(1)})["y"], [0, 0])


def test_it_lists_its_ports(session: doppio.Session) -> None:
    ports = session.inputs + session.outputs + session.states
    assert [(port.name, port.dtype, port.shape) for port in ports] == [
        ("x", "float32", [None]),
        ("y", None, None),
        ("total", "float32", [2]),
    ]
    assert repr(ports[0]) == "Port('x', 'float32', [None])"


def test_an_onnx_model() -> None:
    model = "/usr/share/libonnx-testdata/data/node/test_sub_example/model.onnx"
    session = doppio.Session(model, carry={"x": "z"}, outputs="z")
    session.run({"y": floats(1, 2, 3)})
    assert_array_equal(session.run({"y": floats(1, 2, 3)})["z"], [-2, -4, -6])


def test_a_workspaces_weights_and_state_that_grows() -> None:
    net = doppio.Net()
    net.add("Mul", ["x", "w"], "scaled")
    net.add("Concat", ["past", "scaled"], "present", axis=0)
    workspace = doppio.Workspace()
    workspace.feed_parameters({"w": [2.0]})
    session = doppio.Session(workspace, net, carry={"past": "present"})
    with pytest.raises(doppio.Error, match='"past" must be fed or set first'):
        session.run({"x": [1.0]})
    assert session.run({"x": [1.0], "past": []}) == {}
    workspace.feed_parameters({"w": [3.0]})
    twin = session.copy()
    del workspace, session
    gc.collect()
    twin.run({"x": [1.0, 2.0]})
    assert_array_equal(twin.get_state("past"), [2, 3, 6])


def test_copies_have_their_own_state(session: doppio.Session) -> None:
    session.run({"x": floats(1, 2)})
    for twin in [session.copy(), copy.copy(session), copy.deepcopy(session)]:
        twin.run({"x": floats(1)})
        assert_array_equal(twin.get_state("total"), [2, 3])
    assert_array_equal(session.get_state("total"), [1, 2])


def test_threads_take_turns(session: doppio.Session) -> None:
    with ThreadPoolExecutor(4) as pool:
        totals = list(
            pool.map(lambda _: session.run({"x": floats(1)})["y"][0], range(2000))
        )
    assert sorted(totals) == list(range(2000))


def test_mistakes_are_named_and_leave_the_state(
    session: doppio.Session, path: Path
) -> None:
    with pytest.raises(
        doppio.Error, match='carry: the net has no input "totl"; did you mean "total"'
    ) as error:
        doppio.Session(path, carry={"totl": "next_total"})
    assert error.value.code == doppio.ErrorCode.NOT_FOUND
    session.run({"x": floats(1, 2)})
    mistakes: list[tuple[dict[Any, Any], str]] = [
        ({}, '"x" is not fed'),
        ({"x": [1.0]}, r'"x" must be float32 \[\?\], got float64 \[1\]'),
        ({"x": floats(1), "Total": floats(1, 2)}, 'did you mean "total"'),
        ({"x": floats(1, 2, 3), "total": floats(0, 0)}, "Add"),
        ({"x": "text"}, "x: a tensor holds numbers"),
        ({1: floats(1)}, "a name is a str, got 1"),
    ]
    for inputs, message in mistakes:
        with pytest.raises(doppio.Error, match=message):
            session.run(inputs)
    assert_array_equal(session.get_state("total"), [1, 2])
