"""Loops, and the derivatives that are transforms of a net."""

import numpy as np

import doppio


def running_product() -> doppio.Net:
    body = doppio.Net(
        [doppio.Operator("Mul", ["p", "row"], "p")],
        inputs=["p", "row"],
        outputs=["p", "p"],
    )
    return doppio.Net(
        [doppio.Operator("Scan", ["h", "x"], ["last", "y"], body=body, num_carried=1)]
    )


def result(net: doppio.Net, name: str) -> object:
    workspace = doppio.Workspace()
    workspace["h"] = np.array(1.0)
    workspace["x"] = np.array([2.0, 3.0, 5.0])
    workspace["v"] = np.array([1.0, 10.0, 100.0])
    workspace.run(net)
    return workspace[name].tolist()


def test_a_scan_has_a_jacobian_and_a_forward_derivative() -> None:
    net = running_product()
    assert result(net.with_jacobian("y", "x"), "x_grad") == [
        [1, 0, 0],
        [3, 2, 0],
        [15, 10, 6],
    ]
    assert result(net.with_forward_derivative("y", {"x": "v"}), "y_tangent") == [
        1,
        23,
        715,
    ]


def test_a_scan_has_a_hessian_and_its_product() -> None:
    net = running_product()
    assert result(net.with_hessian("last", "x"), "x_hessian") == [
        [0, 5, 3],
        [5, 0, 2],
        [3, 2, 0],
    ]
    assert result(net.with_hessian_vector_product("last", {"x": "v"}), "x_hvp") == [
        350,
        205,
        23,
    ]
