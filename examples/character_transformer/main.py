"""Trains a transformer on the bytes of a text, and writes more: main.py TEXT STEPS"""

import sys
from typing import Any

import numpy as np

import doppio
from doppio.layers import Dense, Embedding, LayerNorm, Sequential, TransformerBlock

CONTEXT, WIDTH = 64, 64
text, steps = np.fromfile(sys.argv[1], np.uint8).astype(np.int32), int(sys.argv[2])

tokens, positions = Embedding(256, WIDTH), Embedding(CONTEXT, WIDTH)
blocks = [TransformerBlock(heads=4, causal=True) for _ in range(2)]
head = Sequential(*blocks, LayerNorm(), Dense(256))


def logits(x: Any) -> Any:
    return head(tokens(x) + positions(doppio.arange(x.shape[1])))


model = doppio.Model()
x = model.input("x", [None, None], "int32")
loss = doppio.cross_entropy(logits(x[:, :-1]), x[:, 1:])
windows = np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1)
trainer, rng = model.trainer(loss, learning_rate=0.003), np.random.default_rng(0)
for step in range(1, steps + 1):
    value = trainer.step({"x": windows[rng.integers(len(windows), size=16)]})
    if step % 100 == 0:
        print(f"step {step}  loss {value:.3f}")

draw, written = model.function(doppio.categorical(logits(x)[0, -1])), list(text[:8])
for _ in range(300):
    written.append(draw([written[-CONTEXT:]]).item())
print(bytes(written).decode(errors="replace"))
