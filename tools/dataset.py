#!/usr/bin/env python
"""The same as ``insulator dataset``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["dataset", *sys.argv[1:]]))
