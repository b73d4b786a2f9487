"""Makes ``mmcv._ext`` importable under mmcv-lite. A ``.pth`` file runs this at interpreter start-up.

mmdet imports ``mmcv.ops`` before it reads a config, so the plugin itself comes too late. This module imports
nothing, and its finder goes last on ``sys.meta_path``, so compiled ops win wherever they exist.
"""

import sys


class MissingOpsFinder:
    """An import finder that supplies ``mmcv._ext``."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        """Return the spec of the substitute ops for ``mmcv._ext``, and None for any other module."""
        if name != "mmcv._ext":
            return None
        import os
        from importlib.util import spec_from_file_location

        # By path: importing insulator_plugin here would import mmcv.ops, which is what is waiting for us.
        source = os.path.join(os.path.dirname(__file__), "insulator_plugin", "compat", "ops.py")
        return spec_from_file_location(name, source)


sys.meta_path.append(MissingOpsFinder())  # type: ignore[arg-type]
