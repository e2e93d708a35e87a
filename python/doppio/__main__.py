"""The `doppio` command, which hands over to the program inside this package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "doppio", ["doppio", *sys.argv[1:]])


if __name__ == "__main__":
    main()
