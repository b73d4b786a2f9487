#!/usr/bin/env python
"""Runs a benchmark of benchmarks/, which is in the checkout and not in the installed package."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

if __name__ == "__main__":
    from benchmarks.cli import main

    sys.exit(main())
