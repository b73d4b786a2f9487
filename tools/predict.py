#!/usr/bin/env python
"""The same as ``insulator predict``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
