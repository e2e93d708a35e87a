"""Trains one model with one engine, in a process of its own: trainers.py ENGINE ZOO ROW

Prints its times, its memory and its first losses as JSON. Both engines run the model without
dropout, on the same batches, with Adam.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from engines import resident_bytes

Feed = dict[str, Any]
Step = Callable[[Feed], float]

THREADS = len(os.sched_getaffinity(0))
RATE, RANK, DECAY = 1e-5, 8, 0.01
LOSSES = {
    "minilm": "mse(last_hidden_state, labels)",
    "distilbert": "cross_entropy(logits, labels)",
}


def batch(model: str, length: int, seed: int) -> Feed:
    random = np.random.default_rng(seed)
    ids = random.integers(1000, 30000, (8, length))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    feed["attention_mask"][1:, -3:] = 0
    if model == "distilbert":
        return feed | {"labels": random.integers(0, 2, 8)}
    labels = random.normal(size=(8, length, 384)).astype(np.float32)
    return feed | {"token_type_ids": 0 * ids, "labels": labels}


def doppio() -> Callable[[Path, str, str], Step]:
    from doppio import Trainer, Workspace, add_lora

    def start(zoo: Path, model: str, work: str) -> Step:
        workspace = Workspace()
        net = workspace.load(zoo / model / "model.onnx")
        if work == "lora":
            net = add_lora(workspace, net, RANK)
        trainer = Trainer(
            workspace,
            net,
            LOSSES[model],
            learning_rate=RATE,
            weight_decay=DECAY * (work == "adamw"),
            threads=THREADS,
        )

        def step(feed: Feed) -> float:
            for name, x in feed.items():
                workspace[name] = x
            return float(trainer.step())

        return step

    return start


def pytorch() -> Callable[[Path, str, str], Step]:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import BertModel, DistilBertForSequenceClassification

    def start(_: Path, model: str, work: str) -> Step:
        torch.set_num_threads(THREADS)
        if model == "minilm":
            name = "sentence-transformers/all-MiniLM-L6-v2"
            module = BertModel.from_pretrained(name, add_pooling_layer=False)
        else:
            name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
            module = DistilBertForSequenceClassification.from_pretrained(name)
        if work == "lora":
            dense = [n for n, m in module.named_modules() if type(m) is torch.nn.Linear]
            module = get_peft_model(module, LoraConfig(r=RANK, target_modules=dense))
        module.eval()
        optimizer = torch.optim.AdamW(
            [p for p in module.parameters() if p.requires_grad],
            RATE,
            weight_decay=DECAY * (work == "adamw"),
            fused=True,
        )
        functions = torch.nn.functional
        measure = functions.mse_loss if model == "minilm" else functions.cross_entropy

        def step(feed: Feed) -> float:
            inputs = {name: torch.from_numpy(x) for name, x in feed.items()}
            labels = inputs.pop("labels")
            loss = measure(module(**inputs)[0], labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return float(loss.item())

        return step

    return start


ENGINES = {"Doppio": doppio, "PyTorch": pytorch}
WORKS = ["full", "adamw", "lora", "lengths"]


def seconds(step: Step, feed: Feed) -> float:
    start = time.perf_counter()
    step(feed)
    return time.perf_counter() - start


def main(engine: str, zoo: str, row: str) -> None:
    model, work = row.split(":")
    start = ENGINES[engine]()
    before = resident_bytes("VmRSS")
    step = start(Path(zoo), model, work)
    losses = [step(batch(model, 64, 0)) for _ in range(2)]
    figures: dict[str, Any] = {"losses": losses}
    if work == "lengths":
        # Each length is run when it is new, and then again.
        lengths = np.random.default_rng(0).permutation([*range(52, 64), *range(65, 77)])
        feeds = [batch(model, int(n), int(n)) for n in lengths]
        pairs = [(seconds(step, feed), seconds(step, feed)) for feed in feeds]
        times = [new for new, _ in pairs]
        figures["new"] = statistics.median(new / again for new, again in pairs)
    else:
        times = [seconds(step, batch(model, 64, seed)) for seed in range(15)]
    figures["seconds"] = statistics.median(times)
    figures["memory"] = resident_bytes("VmHWM") - before
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
