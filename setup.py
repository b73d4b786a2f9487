"""The full build. edge/setup.py builds the variant without torch from the same metadata."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
SHARED_METADATA = dict(
    name="insulator-plugin",
    version="0.1.0",
    description="AC-YOLO and DSMH-YOLOv4 for MMDetection and MMYOLO: insulators and their defects in drone images",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="GPL-3.0-or-later",
    python_requires=">=3.14",
    package_data={"": ["*.csv", "*.html", "*.css", "*.js", "*.onnx", "*.pth", "static/*"]},
    entry_points={
        "console_scripts": [
            "insulator = insulator_cli:main",
            "insulator-inspect = insulator_inspect.cli:main",
            "insulator-review = insulator_inspect.review.cli:main",
        ]
    },
)


def read_requirements(file_name: str) -> list[str]:
    """Return the requirements in a file of requirements/, including those of the files that it names with ``-r``."""
    requirements = []
    for line in (ROOT / "requirements" / file_name).read_text().splitlines():
        if requirement := line.partition("#")[0].strip():
            requirements += read_requirements(requirement[3:]) if requirement.startswith("-r ") else [requirement]
    return requirements


class BuildWithExtras(build_py):
    """Adds configs/ to the package, and the .pth file that makes mmcv.ops importable under mmcv-lite."""

    def run(self) -> None:
        """Build the modules, and then add the extra files."""
        super().run()
        if self.editable_mode:  # build_lib is discarded, and install_lib is what goes into the wheel
            root = Path(self.get_finalized_command("install").install_lib)
        else:
            root = Path(self.build_lib)
            self.copy_tree("configs", str(root / "insulator_plugin" / "configs"))
        # Named to sort after the __editable__ file that puts an editable install on the path.
        (root / "insulator_mmcv_ops.pth").write_text("import insulator_mmcv_ops\n")


if __name__ == "__main__":
    setup(
        **SHARED_METADATA,
        packages=find_packages(include=["insulator_plugin*", "insulator_inspect*"]),
        py_modules=["insulator_cli", "insulator_mmcv_ops"],
        install_requires=read_requirements("runtime.txt"),
        extras_require={"dev": read_requirements("dev.txt")},
        cmdclass={"build_py": BuildWithExtras},
    )
