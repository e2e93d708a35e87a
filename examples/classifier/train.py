"""What `run` does, from Python: trains the classifier, and tests it."""

from pathlib import Path

import doppio

HERE = Path(__file__).parent
DATA = Path("/usr/share/datasets/fashion-mnist")

images = doppio.read_tensor(DATA / "train-images-idx3-ubyte.gz")
labels = doppio.read_tensor(DATA / "train-labels-idx1-ubyte.gz")
batches = doppio.Batches({"images": images, "labels": labels}, size=64, seed=0)

workspace = doppio.Workspace()
net = workspace.load(HERE / "model.pbtxt", HERE / "init.pbtxt")
trainer = doppio.Trainer(workspace, net, "loss", "adam")
steps = 5 * batches.per_epoch
for step in range(steps):
    batches.feed(step, workspace)
    trainer.step(rate_factor=1 - step / steps)

classify = doppio.Predictor(workspace, net, outputs="logits")
[logits] = classify(doppio.read_tensor(DATA / "t10k-images-idx3-ubyte.gz"))
right = logits.argmax(axis=1) == doppio.read_tensor(DATA / "t10k-labels-idx1-ubyte.gz")
print(f"Accuracy on the 10,000 test images: {right.mean():.4f}")
if right.mean() < 0.865:
    raise SystemExit("That is too low")
