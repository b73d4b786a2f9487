#!/usr/bin/env python
"""The same as ``insulator benchmark``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
