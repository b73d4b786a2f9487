"""Entry point of the ``insulator`` command.

It is outside ``insulator_plugin`` because importing that package imports torch, which takes seconds and is absent
from an edge install.
"""

import sys
from collections.abc import Sequence
from importlib.util import find_spec, module_from_spec

DISTRIBUTION_NAME = "insulator-plugin"
REQUIRED_MODULES = ("torch", "mmyolo", "insulator_plugin")


def defer_registration() -> None:
    """Make the modules of ``insulator_plugin`` importable without executing its ``__init__``.

    Importing ``insulator_plugin.registration`` then does the registration.
    """
    if "insulator_plugin" not in sys.modules and (spec := find_spec("insulator_plugin")):
        sys.modules[spec.name] = module_from_spec(spec)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "--version":
        from importlib.metadata import version

        print(f"insulator {version(DISTRIBUTION_NAME)}")
        return 0
    if missing := [name for name in REQUIRED_MODULES if find_spec(name) is None]:
        print(
            f"error: insulator needs {missing[0]}, which is not installed; only insulator-inspect runs without it. "
            f"Install the full {DISTRIBUTION_NAME} package with its dependencies: pip install WHEEL, "
            "pip install git+URL or, in a checkout, pip install .",
            file=sys.stderr,
        )
        return 1
    defer_registration()
    from insulator_plugin import commands

    return commands.main(argv)


if __name__ == "__main__":
    sys.exit(main())
