"""A net with its weights, which is written by expressions and layers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from doppio import _core
from doppio._core import Error, FitResult, Net, Trainer
from doppio._core.math import Symbol
from doppio._functions import Path, TracedFunction
from doppio._trees import flatten


class Model(_core.Model):
    """docs/layers.md is the guide. Build it while no other thread uses it."""

    def __init__(self, seed: int = 0, dtype: DTypeLike = "float32") -> None:
        """`dtype` is that of the weights: float32 or float64."""
        super().__init__(seed, dtype)

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """From the folder that `save` wrote."""
        model = cls.__new__(cls)
        _core.Model.__init__(model, folder)
        return model

    def function(
        self, outputs: Any = None, *, device: str | None = None, threads: int = 0
    ) -> TracedFunction:
        """The inference form, for some symbols or names, by default all outputs.

        It takes the inputs that those need, by name or in the model's order. It carries
        the model's states from call to call, and follows the training of its weights.
        """
        if outputs is None:
            return TracedFunction(_core.Function(self, [], device, threads))
        leaves, structure = flatten(outputs, lambda x: isinstance(x, Symbol | str))
        if not leaves:
            raise Error(f"the outputs must be symbols or names, got {outputs!r}")
        names = [self._name(x) for x in leaves]
        return TracedFunction(_core.Function(self, names, device, threads), structure)

    def predict(self, outputs: Any = None, /, **inputs: Any) -> Any:
        """Calls `function(outputs)` once. To call it often, keep that function."""
        f = self.function(outputs)
        for name in set(self.inputs) - set(f.inputs):
            inputs.pop(name, None)
        return f(**inputs)

    def fit(
        self,
        loss: Symbol | str,
        data: Any,
        optimizer: Any = "adam",
        *,
        metrics: Mapping[str, Symbol] | None = None,
        **options: Any,
    ) -> FitResult:
        """Trains as `doppio.fit` does, and takes its options.

        `data` maps the inputs' names to arrays. `metrics` are scalars to report.
        """
        net = self._net_of({"loss": loss, **(metrics or {})})
        if options.get("validation") is not None:
            options["validation"] = self._rows(options["validation"])
        rows, reported = self._rows(data), list(metrics or ())
        return _core.fit(
            self.workspace, net, "loss", rows, optimizer, outputs=reported, **options
        )

    def trainer(
        self, loss: Symbol | str, optimizer: Any = "adam", **options: Any
    ) -> Trainer:
        """A `doppio.Trainer`, for a loop of your own: `trainer.step({"x": batch})`."""
        return _ModelTrainer(self, self._net_of({"loss": loss}), optimizer, **options)

    def _rows(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for name in data.keys() & self.inputs:
            # Expressions may have built a fixed extent in.
            if not any(isinstance(n, Symbol) for n in self[name].shape[:1]):
                raise Error(
                    f'"{name}" is cut into batches along its first axis, so give it the extent None'
                )
        return self._conformed(data)

    def _conformed(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: x if isinstance(x, str | os.PathLike) else self.conform(name, x)
            for name, x in data.items()
        }

    def _name(self, value: Symbol | str) -> str:
        return self.name_of(self[value] if isinstance(value, str) else value)

    def _net_of(self, values: Mapping[str, Symbol | str]) -> Net:
        """The training form, in which these values have these names."""
        blobs = {name: self._name(value) for name, value in values.items()}
        net = self.training_net(list(dict.fromkeys(blobs.values())))
        taken: Sequence[str] = [
            b for op in net.operators for b in op.inputs + op.outputs
        ]
        for name, blob in blobs.items():
            if name != blob and name in taken:
                raise Error(f'the model already has another blob "{name}"')
            if name != blob:
                net.add("Copy", blob, name)
        net.outputs = list(blobs)
        return net

    def __repr__(self) -> str:
        return f"<model ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})>"

    def _repr_html_(self) -> Any:
        return self.summary()._repr_html_()  # type: ignore[attr-defined]


class _ModelTrainer(Trainer):
    def __init__(self, model: Model, net: Net, optimizer: Any, **options: Any) -> None:
        super().__init__(model.workspace, net, "loss", optimizer, **options)
        self._model = model

    def step(self, *args: Any, **options: Any) -> float:
        if "batch" in options:
            args = (options.pop("batch"), *args)
        if args and isinstance(args[0], Mapping):
            args = (self._model._conformed(args[0]), *args[1:])
        return super().step(*args, **options)
