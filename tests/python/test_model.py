"""Layers and models."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import doppio
from doppio import layers

rng = np.random.default_rng(0)
X = rng.normal(size=(256, 4))
LABELS = (X[:, 0] * X[:, 1] > 0).astype(int)
SEQUENCES = rng.normal(size=(2, 5, 8))


def classifier():
    model = doppio.Model(seed=1)
    net = layers.Sequential(
        layers.Dense(32),
        layers.BatchNorm(),
        doppio.gelu,
        layers.Dropout(0.1),
        layers.Dense(2),
    )
    logits, labels = (
        net(model.input("x", (None, 4))),
        model.input("labels", (None,), int),
    )
    model.output("logits", logits)
    accuracy = (logits.argmax(-1) == labels).mean()
    return model, logits, doppio.cross_entropy(logits, labels), accuracy


def test_a_model_trains_predicts_and_is_saved(tmp_path):
    model, logits, loss, accuracy = classifier()
    before = model.function(logits)
    untrained = before(X)
    data = {"x": X, "labels": LABELS}
    result = model.fit(
        loss,
        data,
        epochs=30,
        learning_rate=0.02,
        metrics={"accuracy": accuracy},
        validation=data,
    )
    assert result.reports[-1].measures["validation accuracy"] > 0.9
    scores = model.predict("logits", x=X)
    assert (scores.argmax(1) == LABELS).mean() > 0.9
    assert (before(x=X) == scores).all() and (scores != untrained).any()
    assert (
        model.predict({"a": accuracy}, **data)["a"]
        == (scores.argmax(1) == LABELS).mean()
    )
    assert (
        model.summary().parameters == 160 + 64 + 66
        and "sequential/gelu" in model._repr_html_()
    )

    model.save(tmp_path)
    loaded = doppio.Model.load(tmp_path)
    assert loaded.net == model.net and (loaded.predict("logits", x=X) == scores).all()
    assert loaded.predict(
        doppio.softmax(loaded["logits"]), x=X[:1]
    ).sum() == pytest.approx(1)
    before.export_onnx(tmp_path / "model.onnx")
    exported = doppio.Session(tmp_path / "model.onnx").run({"x": X.astype("float32")})
    assert_allclose(exported["logits"], scores, atol=1e-4)


def test_a_loop_of_one_s_own():
    model = doppio.Model(dtype="float64")
    w, x = model.parameter("w", [0, 0, 0, 0]), model.input("x", (None, 4))
    loss = ((x @ (w - model.constant("truth", X[0]))) ** 2).mean()
    trainer = model.trainer(loss, "lbfgs")
    losses = [trainer.step({"x": X}) for _ in range(12)]
    assert trainer.parameters == ["w"] and losses[-1] < 1e-12 < losses[0]
    assert_allclose(model.workspace["w"], X[0], rtol=1e-6)


def test_layers_work_within_loops_and_derivatives(tmp_path):
    model = doppio.Model(dtype="float64")
    x, dense = model.input("x", (None, 4)), layers.Dense(4, "tanh")
    slope = doppio.grad(lambda x: dense(x).sum())(x)
    last, _ = doppio.scan(lambda h, _: (dense(h), None), x, length=3)
    model.output("slope", slope)
    model.output("last", last)
    assert model.summary().parameters == 20
    w = model.workspace["dense/W"]
    model.save(tmp_path)
    for one in (model, doppio.Model.load(tmp_path)):
        slope, last = one.predict(x=X)
        assert_allclose(slope, (1 - np.tanh(X @ w) ** 2) @ w.T, atol=1e-12)
        assert_allclose(last, np.tanh(np.tanh(np.tanh(X @ w) @ w) @ w), atol=1e-12)


def test_a_layer_of_one_s_own():
    inner = layers.Dense(4)

    def residual(scope, x):
        return x + scope.weights("gate", "ConstantFill", value=0.5) * inner(x), x

    layer, model = layers.Layer("Residual", residual), doppio.Model(dtype="float64")
    x = model.input("x", (None, 4))
    y, _ = layer.results(layer(x))
    step = np.eye(4) + model.workspace["residual/dense/W"] / 2
    assert_allclose(model.predict(y, x=X), X @ step @ step, atol=1e-12)
    assert y.summary().parameters == 21

    net = model.net
    with pytest.raises(ZeroDivisionError):
        layers.Sequential(layers.Dense(3), lambda x: x * (1 / 0))(x)
    assert model.net == net and "sequential/dense/W" not in model.workspace


def test_a_model_does_not_keep_its_layers_functions_alive():
    x = doppio.Model().input("x", (None, 4))
    scale = lambda y, x=x: x * y  # noqa: E731
    layers.Sequential(scale)(x)
    gone = weakref.ref(scale)
    del scale
    gc.collect()
    assert gone() is None


def norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def attend(weights, x, memory, heads, mask):
    def project(name, x):
        return x @ weights[name + "/W"] + weights[name + "/b"]

    def split(x):
        parts = x.reshape(*x.shape[:2], -1, 8 // heads).swapaxes(1, 2)
        return parts.repeat(heads // parts.shape[1], 1)

    q, k, v = (
        split(project(*p)) for p in [("query", x), ("key", memory), ("value", memory)]
    )
    scores = np.where(mask, np.exp(q @ k.mT / np.sqrt(8 // heads)), 0)
    mixed = scores / scores.sum(-1, keepdims=True) @ v
    return project("output", mixed.swapaxes(1, 2).reshape(x.shape))


def randomised(model, prefix):
    """Gives every weight random values, and returns those within a layer."""
    weights = {
        k: rng.normal(size=w.shape) / 2 for k, w in model.workspace.parameters().items()
    }
    model.workspace.feed_parameters(weights)
    return {name.removeprefix(prefix): w for name, w in weights.items()}


def test_attention_to_a_memory_with_a_mask_and_shared_heads():
    model = doppio.Model(dtype="float64")
    x, memory = (
        model.input("x", (None, None, 8)),
        model.input("memory", (None, None, 3)),
    )
    mask = model.input("mask", (None, None), bool)
    y = layers.Attention(4, key_heads=2)(x, memory, mask[:, None, None])
    weights = randomised(model, "attention/")
    seen, other = np.array([[1, 1, 0, 1], [0, 1, 1, 1]], bool), SEQUENCES[:, 1:, :3]
    expected = attend(weights, SEQUENCES, other, 4, seen[:, None, None])
    assert_allclose(
        model.predict(y, x=SEQUENCES, memory=other, mask=seen), expected, atol=1e-12
    )


def test_a_transformer_block():
    model = doppio.Model(dtype="float64")
    block = layers.TransformerBlock(
        2, causal=True, rms_norm=True, hidden=6, activation="Relu", dropout=0.5
    )
    y = block(model.input("x", (None, None, 8)))
    w = randomised(model, "transformer_block/")
    inner = {name.removeprefix("attention/"): value for name, value in w.items()}
    first = norm(SEQUENCES) * w["attention_norm/scale"]
    h = SEQUENCES + attend(inner, first, first, 2, np.tri(5, dtype=bool))
    hidden = (
        norm(h) * w["perceptron_norm/scale"] @ w["perceptron/hidden/W"]
        + w["perceptron/hidden/b"]
    )
    expected = (
        h + np.maximum(hidden, 0) @ w["perceptron/output/W"] + w["perceptron/output/b"]
    )
    assert_allclose(model.predict(y, x=SEQUENCES), expected, atol=1e-12)


def test_the_other_layers_take_an_open_batch():
    model = doppio.Model()
    image = layers.Sequential(
        [
            layers.Conv2D(4, 3, "relu", pad=1),
            layers.MaxPool(2),
            layers.AveragePool(2, 1),
            layers.Flatten(),
        ]
    )(model.input("image", (None, 1, 6, 6)))
    words = layers.Embedding(5, 3)(model.input("words", (None, None), "int32"))
    parts = [
        make(2, sequence=False)(words) for make in (layers.LSTM, layers.GRU, layers.RNN)
    ]
    joined = layers.Concatenate()(image, *parts)
    head = layers.Sequential(
        layers.TT([2, 11], [2, 2], [1, 2, 1]),
        layers.LayerNorm(),
        layers.Reshape([4, 1, 1]),
        layers.Activation("Elu", alpha=2),
        layers.GlobalAveragePool(),
    )
    y = head(joined)
    assert (joined.shape[1:], y.shape[1:]) == ((22,), (4,))
    assert model.predict(y, image=np.ones((3, 1, 6, 6)), words=[[1, 2]] * 3).shape == (
        3,
        4,
    )


def test_a_state_is_carried_from_call_to_call(tmp_path):
    model = doppio.Model()
    x = model.input("x", (1, 1, 8))
    cache, count = (
        model.state("cache", np.zeros((1, 0, 8), "float32"), (1, None, 8)),
        model.state("count", 0),
    )
    keys = doppio.concatenate([cache, x], 1)
    model.update(cache, keys)
    model.update(count, count + 1)
    model.output("y", doppio.attention(x, keys, keys, causal=True) * (count + 1.0))
    model.save(tmp_path)
    whole = SEQUENCES[:1].astype("float32")
    expected = (
        doppio.attention(whole, whole, whole, causal=True) * np.arange(1, 6)[:, None]
    )
    for f in (model.function(), model.function("y"), doppio.load_function(tmp_path)):
        for _ in range(2):
            steps = [f(whole[:, t : t + 1]) for t in range(5)]
            assert_allclose(np.concatenate(steps, 1), expected, atol=1e-5)
            f.reset()
    with pytest.raises(doppio.Error, match="has an update already"):
        model.update(count, count)
    with pytest.raises(doppio.Error, match="is not a state"):
        model.update(x, x)


def test_a_state_is_compiled_and_exported(tmp_path):
    model = doppio.Model()
    level, x = model.state("level", np.float32([8])), model.input("x", (1,))
    model.update(level, (level + x) / 2)
    model.output("surprise", x - level)
    code = model.function().compile_to_c()
    assert [p.name for p in code.inputs + code.outputs] == ["x", "surprise"]
    model.function().export_onnx(tmp_path / "m.onnx")
    session = doppio.Session(tmp_path / "m.onnx", carry=model.carry)
    session.set_state("level", np.float32([8]))
    assert [session.run({"x": np.float32([4])})["surprise"] for _ in range(2)] == [
        -4,
        -2,
    ]


def test_mistakes():
    model, logits, loss, _ = classifier()
    x, dense = model["x"], layers.Dense(2)
    for f, message in [
        (lambda: dense(X), "keeps its weights in a Model"),
        (lambda: doppio.function(dense)(X), "keeps its weights in a Model"),
        (lambda: dense(model.input("open", (2, None))), "cannot be open"),
        (
            lambda: layers.Attention(3)(x[None]),
            r"test_model.py:\d+: attention: 3 heads must divide",
        ),
        (lambda: x + classifier()[1][0, 0], "another model"),
        (lambda: model.predict(classifier()[1], x=X), "another model"),
        (lambda: model.predict(loss, x=X), r"takes \(x, labels\)"),
        (lambda: model.predict(logits, x=X[:, :3]), r"must be float32 \[\?, 4\]"),
        (lambda: model.predict(loss, x=X, labels=X[:, 0]), "must be int64"),
        (lambda: model.input("x", (1,)), "already has"),
        (lambda: model.fit(loss, {"x": X}), r"lacks the inputs \(labels\)"),
        (lambda: model.trainer(loss).step({"x": X}), r"lacks the inputs \(labels\)"),
        (lambda: model.fit(logits, {"x": X}), "take its mean"),
        (lambda: model.fit(loss, {}, metrics={"loss": loss * 2}), "other than"),
        (lambda: model.predict(X), "inputs go by name"),
        (
            lambda: model.fit(loss, {"x": X[:, :1], "labels": LABELS}),
            r"\[\?, 4\], but is",
        ),
        (
            lambda: model.trainer(loss).step({"x": X, "labels": X[:, 0]}),
            "must be int64",
        ),
        (
            lambda: model.fit(
                (model.input("few", (256, 4)) @ model.parameter("w", X[0])).sum(),
                {"few": X},
            ),
            "give it the extent None",
        ),
        (
            lambda: doppio.grad(lambda x: layers.BatchNorm()(x).sum())(x),
            "updates weights",
        ),
    ]:
        with pytest.raises(doppio.Error, match=message):
            f()
    with pytest.raises(TypeError, match="did you mean learning_rate"):
        model.fit(loss, {}, lr=1)


def test_a_saved_folder_is_a_model_everywhere(tmp_path):
    model, logits, loss, _ = classifier()
    data = {"x": X.astype("float32"), "labels": LABELS}
    model.fit(loss, data)
    scores = model.predict(x=X)
    model.save(tmp_path / "model")
    model.function(doppio.softmax(logits)).save(tmp_path / "part")
    assert (doppio.load_function(tmp_path / "model")(X) == scores).all()
    assert_allclose(
        doppio.load_function(tmp_path / "part")(X), doppio.softmax(scores), 1e-5
    )
    assert (
        doppio.Session(tmp_path / "model").run({"x": data["x"]})["logits"] == scores
    ).all()

    workspace = doppio.Workspace()
    net = workspace.load(tmp_path / "model")
    workspace.run(net, {"x": data["x"]})
    assert (workspace["logits"] == scores).all()
    mean = workspace["sequential/batch_norm/mean"]
    doppio.fit(workspace, net, "cross_entropy(logits, labels)", data)
    assert (workspace["sequential/batch_norm/mean"] != mean).all()


def test_a_session_carries_a_saved_model_s_state(tmp_path):
    model = doppio.Model()
    total = model.state("total", np.float32(1))
    model.update(total, total + model.input("x", ()))
    model.output("y", total)
    model.save(tmp_path)
    session = doppio.Session(tmp_path)
    assert [session.run({"x": np.float32(2)})["y"] for _ in range(3)] == [1, 3, 5]


def test_each_prediction_draws_other_numbers():
    model = doppio.Model()
    noise = doppio.normal_like(model.input("x", (None, 4)))
    first, same = model.predict([noise, noise], x=X)
    assert (first == same).all() and (first != model.predict(noise, x=X)).all()


@pytest.mark.parametrize("reduce", [doppio.mean, lambda e: e.sum() / e.shape[0]])
def test_micro_batches_count_the_rows_that_a_mask_leaves(reduce):
    weights = []
    for rows in (0, 5):
        model = doppio.Model(dtype="float64")
        x, y = model.input("x", (None, 4)), model.input("y", (None, 1))
        loss = reduce((layers.Dense(1)(x) - y)[y > 0] ** 2)
        model.fit(loss, {"x": X, "y": X[:, :1] ** 3}, "sgd", steps=3, micro_batch=rows)
        weights.append(model.workspace["dense/W"])
    assert_allclose(*weights, rtol=1e-12)


def test_layers_keep_fixed_extents_beside_open_ones():
    model = doppio.Model()
    rows = layers.Sequential(layers.Reshape([7, 7]), layers.Dense(2))
    assert rows(model.input("flat", (None, None))).extents == [None, 7, 2]
    pooled = layers.Sequential(layers.MaxPool(256), layers.Conv2D(5, 1))
    assert pooled(model.input("image", (None, 3, None, None))).extents == [
        None,
        5,
        None,
        None,
    ]
    assert doppio.vmap(layers.Dense(3))(model.input("x", (None, 4))).extents == [
        None,
        3,
    ]
