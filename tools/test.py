#!/usr/bin/env python
"""The same as ``insulator test``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
