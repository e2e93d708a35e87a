"""Exports SmolLM2-135M-Instruct and its vocabulary to a folder: download_smollm2.py FOLDER

It needs `pip install optimum-onnx`.
"""

import json
import sys
import unicodedata
from pathlib import Path

from optimum.exporters.onnx import main_export

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_vocabulary(folder: Path) -> None:
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    # C++ knows too little of Unicode, so it gets the letters, numbers and spaces.
    classes = {"L": "", "N": "", "Z": "\t\n\v\f\r\x85"}
    for character in map(chr, range(sys.maxunicode + 1)):
        if (kind := unicodedata.category(character)[0]) in classes:
            classes[kind] += character
    vocabulary = {
        "ids": model["vocab"],
        "merges": [m if isinstance(m, str) else " ".join(m) for m in model["merges"]],
        "classes": classes,
    }
    (folder / "vocabulary.json").write_text(json.dumps(vocabulary))


def main(folder: Path) -> None:
    main_export(
        REPOSITORY,
        folder,
        "text-generation-with-past",
        do_validation=False,
        library_name="transformers",
    )
    write_vocabulary(folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
