"""``python -m insulator_plugin``, which is the ``insulator`` command."""

import sys

from insulator_cli import main

if __name__ == "__main__":
    sys.exit(main())
