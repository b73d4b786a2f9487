#!/usr/bin/env python
"""The same as ``insulator table``."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main(["table", *sys.argv[1:]]))
