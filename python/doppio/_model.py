"""A net with its weights, which is written by expressions and layers."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from doppio import _core
from doppio._core import Error, FitResult, Net, Trainer
from doppio._core.math import Symbol
from doppio._functions import Path, TracedFunction
from doppio._trees import flatten


def _check_options(caller: str, binding: Any, options: Mapping[str, Any]) -> None:
    """A binding would answer with its whole signature."""
    known = re.findall(r"(\w+): ", binding.__doc__.partition("\n")[0])
    for name in options.keys() - known:
        near = (
            ["learning_rate"]
            if name == "lr"
            else difflib.get_close_matches(name, known)
        )
        advice = f"; did you mean {near[0]}?" if near else ""
        raise TypeError(f"{caller} has no option {name}{advice}")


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
            raise Error(
                f"the outputs must be symbols or names, got {type(outputs).__name__};"
                " inputs go by name, as in model.predict(x=array)"
            )
        names = [self._name(x) for x in leaves]
        distinct = list(dict.fromkeys(names))
        core = _core.Function(self, distinct, device, threads)
        return TracedFunction(core, structure, places=[*map(distinct.index, names)])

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
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        validation: Any = None,
        metrics: Mapping[str, Symbol | str] | None = None,
        **options: Any,
    ) -> FitResult:
        """Trains as `doppio.fit` does, and takes its other options too.

        `data` maps the inputs' names to arrays. `metrics` maps names to scalars, which
        are reported beside the loss. `on_report=print` shows the progress.
        """
        _check_options("fit", _core.fit, options)
        if not isinstance(metrics or {}, Mapping) or "loss" in (metrics or {}):
            raise Error('metrics must map names other than "loss" to symbols')
        net = self._net_of(loss, metrics or {})
        needed = [name for name in self.inputs if name in net.inputs]
        # Else an earlier batch would stand in for what the data lacks.
        for name in filter(self.workspace.__contains__, needed):
            self.workspace.pop(name)
        for name in needed:
            # Expressions may have built a fixed extent in.
            if self[name].extents[:1] != [None]:
                raise Error(
                    f'"{name}" is cut into batches along its first axis, so give it the'
                    " extent None"
                )
        return _core.fit(
            self.workspace,
            net,
            net.outputs[0],
            self._conformed(data, needed),
            optimizer,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            validation=self._conformed(validation, needed),
            outputs=net.outputs[1:],
            **options,
        )

    def trainer(
        self, loss: Symbol | str, optimizer: Any = "adam", **options: Any
    ) -> Trainer:
        """A `doppio.Trainer`, for a loop of your own: `trainer.step({"x": batch})`."""
        _check_options("trainer", Trainer.__init__, options)
        return _ModelTrainer(self, self._net_of(loss, {}), optimizer, **options)

    def _conformed(self, data: Any, needed: Sequence[str]) -> Any:
        if not isinstance(data, Mapping):
            return data
        conformed = {
            name: x if isinstance(x, str | os.PathLike) else self.conform(name, x)
            for name, x in data.items()
        }
        if missing := [name for name in needed if name not in data]:
            raise Error(f"the data lacks the inputs ({', '.join(missing)})")
        return conformed

    def _name(self, value: Symbol | str) -> str:
        return self.name_of(self[value] if isinstance(value, str) else value)

    def _net_of(self, loss: Symbol | str, metrics: Mapping[str, Symbol | str]) -> Net:
        """The training form, whose outputs are the loss and then the metrics."""
        blobs = [self._name(value) for value in (loss, *metrics.values())]
        for blob in blobs:
            if any(extent != 1 for extent in self[blob].extents):
                raise Error(
                    f"a loss or a metric must be one number, but is {self[blob]};"
                    " take its mean or its sum"
                )
        net = self.training_net(list(dict.fromkeys(blobs)))
        taken = {name for op in net.operators for name in op.inputs + op.outputs}
        names = [blobs[0] if "loss" in taken else "loss", *metrics]
        for name, blob in zip(names, blobs):
            if name != blob and name in taken:
                raise Error(f'the model already has another blob "{name}"')
            if name != blob:
                net.add("Copy", blob, name)
        net.outputs = list(dict.fromkeys(names))
        return net

    def __repr__(self) -> str:
        return f"<model ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})>"

    def _repr_html_(self) -> Any:
        return self.summary()._repr_html_()  # type: ignore[attr-defined]


class _ModelTrainer(Trainer):
    def __init__(self, model: Model, net: Net, optimizer: Any, **options: Any) -> None:
        super().__init__(model.workspace, net, net.outputs[0], optimizer, **options)
        self._model = model
        self._needed = [name for name in model.inputs if name in net.inputs]

    def step(self, *args: Any, **options: Any) -> float:
        if "batch" in options:
            args = (options.pop("batch"), *args)
        if args and isinstance(args[0], Mapping):
            args = (self._model._conformed(args[0], self._needed), *args[1:])
        return super().step(*args, **options)
