"""Runs the plugin of examples/custom_operator, whose path is the argument."""

import sys
from pathlib import Path

import numpy as np

import doppio

doppio.load_plugin(sys.argv[1])
workspace = doppio.Workspace()
workspace["x"] = x = np.linspace(-1, 1, 9)
net = doppio.Net([doppio.Operator("Snake", "x", "y")])
workspace.run(net.with_backward_pass(of="y", wrt="x"))
np.testing.assert_allclose(workspace["y"], x + np.sin(x) ** 2)
np.testing.assert_allclose(workspace["x_grad"], 1 + np.sin(2 * x))

# The plugin raises this, and it crosses the library and the bindings.
try:
    workspace.run(doppio.Operator("Snake", "x", "y", frequency=0.0))
except doppio.Error as error:
    assert "frequency" in str(error)
else:
    raise AssertionError("a frequency of 0 was not refused")

# It is served by the wheel's library, and not by the one that it was linked to.
maps = Path("/proc/self/maps").read_text().splitlines()
folders = {Path(line.split()[-1]).parent for line in maps if "libdoppio" in line}
assert folders == {Path(doppio.__file__).resolve().parent / "lib"}, folders

# It is a function of expressions too.
assert doppio.grad(lambda x: doppio.ops.Snake(x))(0.0) == 1
