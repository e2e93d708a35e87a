"""Writes model.onnx, a DistilBERT that tells good reviews from bad, unless that file exists.

Also writes train.npz and test.npz for another task: whether a sentence is about the future. The
test's sentences have other subjects and verbs.
"""

import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SUBJECTS = "the baker,my aunt,our team,a pilot,the mayor,his friend,the choir,a nurse"
VERBS = "paint:painted,sell:sold,find:found,lose:lost,fix:fixed,bring:brought,hide:hid,buy:bought"
OBJECTS = ["the boat", "a lovely hat", "that awful clock", "the old piano"]


def write_sentences(path: str, subjects: list[str], verbs: list[str]) -> None:
    texts, labels = [], []
    for subject, verb, thing in itertools.product(subjects, verbs, OBJECTS):
        plain, past = verb.split(":")
        for label, form in enumerate(
            [past, f"will {plain}", f"did not {plain}", f"is going to {plain}"]
        ):
            texts.append(f"{subject} {form} {thing}.")
            labels.append(label % 2)
    tokens = AutoTokenizer.from_pretrained(MODEL)(texts, padding=True)
    np.savez(
        path,
        input_ids=tokens["input_ids"],
        attention_mask=tokens["attention_mask"],
        labels=labels,
    )


def export(path: Path) -> None:
    from optimum.exporters.onnx import main_export

    with tempfile.TemporaryDirectory() as folder:
        main_export(MODEL, folder, "text-classification", do_validation=False)
        shutil.move(Path(folder, "model.onnx"), path)


def main() -> None:
    subjects, verbs = SUBJECTS.split(","), VERBS.split(",")
    write_sentences("train.npz", subjects[:6], verbs[:6])
    write_sentences("test.npz", subjects[6:], verbs[6:])
    if not Path("model.onnx").exists():
        export(Path("model.onnx"))


if __name__ == "__main__":
    main()
