"""`python run.py ARGS` is `ocumetry train ARGS`."""

import sys

from ocumetry.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
