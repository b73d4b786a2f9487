"""The build without torch: ``insulator-inspect``, ``insulator-review`` and the bundled model.

It has the name of the full distribution and the local version ``+edge``, so installing either one replaces the other.
"""

import runpy

from setuptools import find_packages, setup

root_setup = runpy.run_path("../setup.py")
metadata = root_setup["SHARED_METADATA"]

setup(
    **{**metadata, "version": f"{metadata['version']}+edge"},
    package_dir={"": ".."},
    packages=find_packages("..", include=["insulator_inspect*"]),
    py_modules=["insulator_cli"],
    install_requires=root_setup["read_requirements"]("edge.txt"),
    options={"egg_info": {"egg_base": "."}},
)
