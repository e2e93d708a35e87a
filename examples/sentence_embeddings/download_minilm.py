"""Puts all-MiniLM-L6-v2 and its vocabulary in a folder: download_minilm.py FOLDER

It needs `pip install huggingface_hub`.
"""

import json
import shutil
import string
import sys
import unicodedata
from pathlib import Path

from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def normalized(character: str) -> str:
    """As BERT reads it: in lower case, without accents, and set apart if it is a word."""
    if character in "\t\n\r" or unicodedata.category(character).startswith("Z"):
        return " "
    if unicodedata.category(character) in ("Cc", "Cf", "Co") or character == "\ufffd":
        return ""
    is_ideograph = unicodedata.name(character, "").startswith(
        ("CJK UNIFIED", "CJK COMPATIBILITY IDEOGRAPH")
    )
    text = ""
    for part in unicodedata.normalize("NFD", character):
        kind = unicodedata.category(part)
        if is_ideograph or kind.startswith("P") or part in string.punctuation:
            text += f" {part} "
        elif kind != "Mn":
            text += part.lower()
    return text


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(
        hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "model.onnx"
    )
    tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json"))
    # C++ knows too little of Unicode, so it gets a table.
    characters = (chr(n) for n in range(0x30000) if not 0xD800 <= n < 0xE000)
    vocabulary = {
        "ids": json.loads(tokenizer.read_bytes())["model"]["vocab"],
        "replacements": {c: text for c in characters if (text := normalized(c)) != c},
    }
    (folder / "vocabulary.json").write_text(json.dumps(vocabulary))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
