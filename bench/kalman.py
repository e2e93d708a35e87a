"""Times a Kalman filter written as a Scan, and its gradient, beside JAX's scan.

    scripts/build && python bench/kalman.py

The filter tracks a position and a speed in space, and sums the likelihood of
what it sees. The gradient is by the two noise covariances.
"""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from cases import normal, operator
from nets import Array

DOPPIO = Path(__file__).resolve().parent.parent / "build/doppio"
ROUNDS = 3


def product(a: str, b: str, y: str, **transposes: int) -> str:
    return operator("BatchMatMul", [a, b], [y], **transposes)


BODY = [
    'external_input: ["mean", "covariance", "seen"]',
    'external_output: ["mean", "covariance", "cost"]',
    product("F", "mean", "x"),
    product("F", "covariance", "P"),
    product("P", "F", "P", trans_b=1),
    operator("Add", ["P", "Q"], ["P"]),
    product("H", "P", "HP"),
    product("HP", "H", "S", trans_b=1),
    operator("Add", ["S", "R"], ["S"]),
    operator("Cholesky", ["S"], ["L"]),
    operator("TriangularSolve", ["L", "HP"], ["W"]),
    product("H", "x", "z"),
    operator("Sub", ["seen", "z"], ["z"]),
    operator("TriangularSolve", ["L", "z"], ["z"]),
    operator("SumSqrElements", ["z"], ["fit"]),
    operator("MatrixDiagPart", ["L"], ["d"]),
    operator("Sqr", ["d"], ["d"]),
    operator("Log", ["d"], ["d"]),
    operator("SumElements", ["d"], ["volume"]),
    operator("Add", ["fit", "volume"], ["cost"]),
    product("W", "z", "Wz", trans_a=1),
    operator("Add", ["x", "Wz"], ["mean"]),
    product("W", "W", "WW", trans_a=1),
    operator("Sub", ["P", "WW"], ["covariance"]),
]
NET = f"""
op {{ type: "Scan" input: ["mean", "covariance", "track"] output: ["", "", "costs"]
  arg {{ name: "num_carried" i: 2 }} arg {{ name: "body" n {{ {" ".join(BODY)} }} }} }}
{operator("SumElements", ["costs"])}"""


def likelihood(q: Any, r: Any, a: dict[str, Any]) -> Any:
    def step(state: Any, seen: Any) -> tuple[Any, Any]:
        x, p = a["F"] @ state[0], a["F"] @ state[1] @ a["F"].T + q
        hp = a["H"] @ p
        root = jnp.linalg.cholesky(hp @ a["H"].T + r)
        w, z = (
            jax.lax.linalg.triangular_solve(root, b, left_side=True, lower=True)
            for b in (hp, seen - a["H"] @ x)
        )
        cost = (z**2).sum() + jnp.log(jnp.linalg.diagonal(root) ** 2).sum()
        return (x + w.mT @ z, p - w.mT @ w), cost

    return jax.lax.scan(step, (a["mean"], a["covariance"]), a["track"])[1].sum()


def time_jax(arrays: dict[str, Array], gradient: bool) -> tuple[float, Array]:
    work = jax.jit(jax.grad(likelihood, (0, 1)) if gradient else likelihood)
    a = {name: jnp.asarray(x) for name, x in arrays.items()}
    seconds = []
    for _ in range(12):
        start = time.perf_counter()
        result = jax.block_until_ready(work(a["Q"], a["R"], a))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), np.asarray(result[0] if gradient else result)


def time_doppio(arrays: dict[str, Array], gradient: bool) -> tuple[float, Array]:
    with tempfile.TemporaryDirectory() as folder:

        def doppio(command: str) -> str:
            words = [str(DOPPIO), *command.split()]
            return subprocess.check_output(words, cwd=folder, text=True)

        Path(folder, "net.pbtxt").write_text(NET)
        np.savez(Path(folder, "in.npz"), allow_pickle=False, **arrays)
        if gradient:
            doppio("grad net.pbtxt --of Y --wrt Q,R --output net.pbtxt")
        names = ["Q_grad", "R_grad"] if gradient else ["Y"]
        run = f"net.pbtxt --input in.npz --fetch {','.join(names)}"
        doppio(f"run {run} --output out.npz")
        seconds = json.loads(doppio(f"bench {run} --json"))["median_ns"] * 1e-9
        return seconds, np.load(Path(folder, "out.npz"))[names[0]]


def data(tracks: int, steps: int) -> dict[str, Array]:
    eye = np.eye(6, dtype=np.float32)
    return {
        "F": 0.995 * (eye + 0.1 * np.eye(6, k=3, dtype=np.float32)),
        "H": eye[:3],
        "Q": 0.01 * eye,
        "R": 0.25 * eye[:3, :3],
        "mean": normal("float32", tracks, 6, 1),
        "covariance": np.tile(eye, (tracks, 1, 1)),
        "track": normal("float32", steps, tracks, 3, 1),
    }


def main() -> None:
    print("| Tracks | Steps | Work | Doppio | JAX | Lead |\n|--:|--:|---|--:|--:|--:|")
    for tracks, steps in [(1, 1000), (512, 100)]:
        arrays = data(tracks, steps)
        for work, gradient in [("The filter", False), ("Its gradient", True)]:
            rounds = [
                (time_doppio(arrays, gradient), time_jax(arrays, gradient))
                for _ in range(ROUNDS)
            ]
            (_, got), (_, wanted) = rounds[0]
            if np.linalg.norm(got - wanted) > 2e-3 * np.linalg.norm(wanted):
                raise SystemExit(f"{work}: Doppio gives {got}, and JAX {wanted}")
            ours, theirs = (min(r[who][0] for r in rounds) * 1e3 for who in (0, 1))
            print(
                f"| {tracks} | {steps} | {work} | {ours:.3g} ms | {theirs:.3g} ms "
                f"| {theirs / ours:.1f} |"
            )


if __name__ == "__main__":
    main()
