#!/usr/bin/env python
"""The same as ``insulator export``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
