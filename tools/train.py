#!/usr/bin/env python
"""The same as ``insulator train``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
