"""Arrays from other libraries, and where copies are and are not made."""

import array
import ctypes
import gc
import mmap
import tracemalloc
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import NDArray

import doppio


class OnlyDlpack:
    """As a tensor of PyTorch's or JAX's, but with no other way to its elements."""

    def __init__(self, elements: NDArray[Any]) -> None:
        self.elements = elements

    def __dlpack__(self, **options: Any) -> Any:
        return self.elements.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.elements.__dlpack_device__()


class OldDlpack(OnlyDlpack):
    """It predates DLPack 1.0. Its capsule may claim another type or device."""

    def __init__(self, elements: NDArray[Any], code: int = 0, device: int = 0) -> None:
        super().__init__(elements)
        self.edits = {8: device, 20: code}  # By their offsets in a DLTensor.

    def __dlpack__(self) -> Any:  # type: ignore[override]
        capsule = self.elements.__dlpack__()
        pointer_in = ctypes.PYFUNCTYPE(
            ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
        )(("PyCapsule_GetPointer", ctypes.pythonapi))
        for offset, value in self.edits.items():
            if value:
                address = pointer_in(capsule, b"dltensor") + offset
                ctypes.c_uint8.from_address(address).value = value
        return capsule


BFLOAT, CUDA = 4, 2


def fed(value: Any) -> NDArray[Any]:
    workspace = doppio.Workspace()
    workspace["x"] = value
    return workspace["x"]


@pytest.mark.parametrize("wrap", [OnlyDlpack, OldDlpack, memoryview])
@pytest.mark.parametrize("dtype", "float16 float64 complex64 int8 uint32 bool".split())
def test_any_layout_and_type_comes_through(wrap: Any, dtype: str) -> None:
    x = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for view in [x, x.T, x[::-1, 1:, ::2], x[:0], x[1, 1, 1, ...]]:
        assert_array_equal(fed(wrap(view)), view, strict=True)


def test_a_read_only_array_and_an_array_array() -> None:
    x = np.frombuffer(np.arange(3.0).tobytes())
    assert_array_equal(fed(OnlyDlpack(x)), x, strict=True)
    assert_array_equal(
        fed(array.array("h", [1, 2])), np.array([1, 2], "int16"), strict=True
    )


def test_bfloat16_stays_narrow(tmp_path: Path) -> None:
    x = np.array([[1.5, -2], [3e38, 0]], ml_dtypes.bfloat16).T
    for given in [x, OldDlpack(x.view("uint16"), code=BFLOAT)]:
        assert_array_equal(fed(given), x.astype("float32"), strict=True)
        tensors: Any = {"x": given}
        doppio.write_tensors(tmp_path / "x.safetensors", tensors)
        assert b'"BF16"' in (tmp_path / "x.safetensors").read_bytes()


def test_what_cannot_be_borrowed_says_why() -> None:
    tracked: Any = OnlyDlpack(np.ones(2))
    tracked.requires_grad = True
    with pytest.raises(doppio.Error, match=r"requires grad.*detach\(\)"):
        fed(tracked)
    with pytest.raises(doppio.Error, match="not on the CPU"):
        fed(OldDlpack(np.ones(2), device=CUDA))
    with pytest.raises(doppio.Error, match="8-bit type"):
        fed(OldDlpack(np.ones(2, "uint8"), code=BFLOAT))


def test_array_serves_where_dlpack_refuses() -> None:
    class Column(OnlyDlpack):
        def __array__(self, *args: Any, **options: Any) -> NDArray[Any]:
            return self.elements

    assert_array_equal(fed(Column(np.array([1, 2], ">i4"))), [1, 2])


def share_touched(use: Callable[[Any], object], wrap: Any) -> float:
    """Of a new array's pages. They exist only once something has read them."""
    pages = 2048
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    x = np.frombuffer(memory, "float32").reshape(pages, -1)
    use(wrap(x))
    present = np.zeros(pages, "uint8")
    status = ctypes.CDLL(None).mincore(
        ctypes.c_void_p(x.ctypes.data),
        ctypes.c_size_t(x.nbytes),
        ctypes.c_void_p(present.ctypes.data),
    )
    assert status == 0
    return float((present & 1).mean())


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack, OldDlpack, memoryview])
def test_inputs_are_read_where_they_are(wrap: Any) -> None:
    workspace, row = doppio.Workspace(), np.array([3])
    net = doppio.Net([doppio.Operator("Gather", ["x", "i"], "y")], "y", ["x", "i"])
    for use in [
        lambda x: doppio.Predictor(workspace, net)(x, row),
        lambda x: doppio.Session(workspace, net).run({"x": x, "i": row}),
        lambda x: workspace.run(net, {"x": x, "i": row}),
        lambda x: workspace.prepare(net).run({"x": x, "i": row}),
        lambda x: doppio.run_operator("Gather", x, row),
    ]:
        assert 0 < share_touched(use, wrap) <= 0.25  # At most one huge page.
    assert share_touched(fed, wrap) == 1


def test_results_are_handed_over_without_a_copy() -> None:
    workspace, x = doppio.Workspace(), np.ones(1 << 18)
    net = doppio.Net([doppio.Operator("Negative", "x", "y")])
    workspace.run(net, {"x": x})
    for get in [
        lambda: workspace.pop("y"),
        lambda: doppio.Predictor(workspace, net)(x)[0],
        lambda: doppio.Session(workspace, net).run({"x": x})["y"],
    ]:
        tracemalloc.start()  # It sees NumPy's buffers.
        y = get()  # type: ignore[no-untyped-call]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < y.nbytes / 10 and y.flags.writeable and (y == -1).all()
        assert np.from_dlpack(y).ctypes.data == y.ctypes.data


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="old glibc")
def test_pop_gives_the_blobs_own_memory() -> None:
    class Heap(ctypes.Structure):
        _fields_ = [(f"_{i}", ctypes.c_size_t) for i in range(10)]

    def bytes_in_use() -> int:
        usage = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))()
        return int(usage._4 + usage._7)  # Mapped blocks, and the others.

    workspace = doppio.Workspace()
    workspace["x"] = np.ones(1 << 19)
    # A block of this size that Doppio frees is kept as its spare, so a copy would
    # show even though the blob's own memory is then given up.
    held = [workspace["x"]]
    before = bytes_in_use()
    held.append(workspace["x"])
    after_copy = bytes_in_use()
    held.append(workspace.pop("x"))
    assert bytes_in_use() - after_copy < 1 << 20 < after_copy - before
    assert "x" not in workspace and (held[-1] == 1).all()


def test_a_popped_result_outlives_later_runs() -> None:
    workspace = doppio.Workspace()
    negate = workspace.prepare(
        doppio.Net([doppio.Operator("Negative", "x", "y")], "y", "x")
    )
    results = []
    for value in [1.0, 2.0]:
        negate.run({"x": np.full(1000, value)})
        results.append(workspace.pop("y"))
    assert [set(y) for y in results] == [{-1}, {-2}]
    with pytest.raises(doppio.Error, match='no blob "x"'):
        negate.run()


def test_lent_inputs_last_for_one_run_and_are_never_written() -> None:
    workspace, x = doppio.Workspace(), np.array([-1.0, 2.0])
    workspace["x"] = [7.0]
    workspace.run(doppio.Operator("Negative", "x", "y"), {"x": x})
    assert workspace["x"] == [7] and list(workspace["y"]) == [1, -2]
    with pytest.raises(doppio.Error, match="MatMul"):
        workspace.run(doppio.Operator("MatMul", ["x", "z"], "y"), {"x": x, "z": [1]})
    assert workspace["x"] == [7] and "z" not in workspace

    in_place = doppio.Net([doppio.Operator("Relu", "x", "x")])
    branch = doppio.Operator("If", "yes", [], then_net=in_place)
    for net in [in_place, doppio.Net([branch])]:
        workspace.run(net, {"x": x, "yes": True})
        assert list(x) == [-1, 2] and list(workspace["x"]) == [0, 2]
    watched = weakref.ref(x)
    del x
    gc.collect()
    assert watched() is None


def test_a_weight_is_neither_lent_nor_popped() -> None:
    workspace = doppio.Workspace()
    workspace.feed_parameters({"w": [1.0]})
    with pytest.raises(doppio.Error, match='"w" is a weight'):
        workspace.run(doppio.Operator("Negative", "w", "y"), {"w": [2.0]})
    with pytest.raises(doppio.Error, match='"w" is a weight'):
        workspace.pop("w")
    assert workspace["w"] == [1]
