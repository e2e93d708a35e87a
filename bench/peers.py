"""Times one peer, in a process of its own: peers.py PEER FOLDER ROW...

Prints each row's seconds as JSON, and leaves its result in FOLDER.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from cases import Case, rows


class PyTorch:
    def __init__(self) -> None:
        import torch

        self.torch, self.tril, self.cholesky = torch, torch.tril, torch.linalg.cholesky
        self.general_solve = torch.linalg.solve

    def solve(self, a: Any, b: Any, lower: bool) -> Any:
        return self.torch.linalg.solve_triangular(a, b, upper=not lower)

    def prepare(self, case: Case) -> Callable[[], Any]:
        formula, tensors = (
            case.formula,
            [self.torch.from_numpy(array) for array in case.arrays],
        )
        assert formula
        return lambda: formula(self, *tensors)


class JAX:
    def __init__(self) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax, self.tril = jax, jax.numpy.tril
        self.general_solve = jax.numpy.linalg.solve

    def cholesky(self, a: Any) -> Any:
        return self.jax.lax.linalg.cholesky(a, symmetrize_input=False)

    def solve(self, a: Any, b: Any, lower: bool) -> Any:
        return self.jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)

    def prepare(self, case: Case) -> Callable[[], Any]:
        formula, arrays = case.formula, self.jax.device_put(case.arrays)
        assert formula
        compiled = self.jax.jit(lambda *operands: formula(self, *operands))
        return lambda: compiled(*arrays).block_until_ready()


PEERS: dict[str, type[PyTorch | JAX]] = {"PyTorch": PyTorch, "JAX": JAX}


def median_seconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    end = time.perf_counter() + 0.3
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(name: str, folder: str, *wanted: str) -> None:
    peer, makers, seconds = PEERS[name](), dict(rows()), {}
    for row in wanted:
        if (case := makers[row]()).formula:
            call = peer.prepare(case)
            np.save(f"{folder}/{name} {row}.npy", np.asarray(call()))
            seconds[row] = median_seconds(call)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
