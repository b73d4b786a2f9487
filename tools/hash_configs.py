#!/usr/bin/env python
"""Record the configs in configs/ as the shipped ones. Stored runs then take their changes for an upgrade."""

from insulator_plugin.apis.shipped_edits import write_shipped_hashes
from insulator_plugin.compat.config_bases import CONFIG_DIRECTORY

if __name__ == "__main__":
    print(f"Wrote {write_shipped_hashes(CONFIG_DIRECTORY.rglob('*.py'))}")
