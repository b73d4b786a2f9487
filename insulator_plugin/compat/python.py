"""Python 3.14 removed ``pkgutil.find_loader``, with which MMEngine and mmcv ask whether ``mmcv._ext`` exists."""

import importlib.util
import pkgutil

pkgutil.find_loader = importlib.util.find_spec  # type: ignore[attr-defined]  # both only compare it with None
