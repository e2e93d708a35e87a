"""examples/character_transformer in MLX."""

import sys

import mlx.core as mx
import numpy as np
from mlx import nn, optimizers

CONTEXT, WIDTH = 64, 64
text, steps = np.fromfile(sys.argv[1], np.uint8).astype(np.int32), int(sys.argv[2])

model = nn.Module()
model.tokens, model.positions = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
model.blocks = nn.TransformerEncoder(2, WIDTH, 4, activation=nn.gelu)
model.head = nn.Linear(WIDTH, 256)


def logits(x):
    h = model.tokens(x) + model.positions(mx.arange(x.shape[1]))
    return model.head(model.blocks(h, "causal"))


def loss(x):
    return nn.losses.cross_entropy(logits(x[:, :-1]), x[:, 1:], reduction="mean")


windows = np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1)
optimizer, rng = optimizers.Adam(0.003), np.random.default_rng(0)
for step in range(1, steps + 1):
    batch = mx.array(windows[rng.integers(len(windows), size=16)])
    value, gradients = nn.value_and_grad(model, loss)(batch)
    optimizer.update(model, gradients)
    mx.eval(model.parameters(), optimizer.state)
    if step % 100 == 0:
        print(f"step {step}  loss {value:.3f}")

written = text[:8].tolist()
for _ in range(300):
    scores = logits(mx.array([written[-CONTEXT:]]))[0, -1]
    written.append(mx.random.categorical(scores).item())
print(bytes(written).decode(errors="replace"))
