#!/usr/bin/env python
"""The same as ``insulator heatmap``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["heatmap", *sys.argv[1:]]))
