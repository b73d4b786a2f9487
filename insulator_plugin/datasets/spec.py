"""``DatasetSpec``: a command's data options, and the reading of the datasets that they name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from insulator_inspect.store.opening import is_report_directory
from insulator_inspect.structures.roles import assign_roles, normalize_class_name
from insulator_inspect.utils.errors import InputError

from .annotations.class_lists import MissingClassNamesError
from .annotations.readers.raw_annotation import UnknownRenameError
from .annotations.readers.report import find_reviewed_images
from .annotations.reading import read_annotations
from .annotations.split_file import AnnotationSource
from .annotations.structures import AnnotationSet, ReadPolicy
from .mixing import DatasetOptions, list_union_classes, read_datasets, resolve_annotation_source
from .sources import DEFAULT_DATA, locate_dataset


@dataclass
class DatasetSpec:
    """Where the data is, and how its classes are read.

    Attributes:
        source: The first ``--data``, or None for the default.
        yolo_names: Names of YOLO's class ids. With several datasets, only for those that have no names file.
        rename: New class names, by old name.
        insulator_classes: Classes whose role is insulator, whatever their names.
        defect_classes: Classes whose role is defect, whatever their names.
        policy: How ambiguous annotations are read.
        extra_sources: Each further ``--data``.
        weights: The relative number of training samples from each dataset. By default, its image count.
        all_labeled: Whether a class that a dataset does not declare is absent from it, instead of unlabeled.
        source_directories: Where the source files of reports are, if they have moved.
    """

    source: str | None = None
    yolo_names: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    insulator_classes: Sequence[str] = ()
    defect_classes: Sequence[str] = ()
    policy: ReadPolicy = field(default_factory=lambda: ReadPolicy())
    extra_sources: Sequence[str] = ()
    weights: Sequence[float] | None = None
    all_labeled: bool = False
    source_directories: Sequence[Path] = ()

    def _locate_dataset(self, source: str, defaults: Sequence[DatasetOptions]) -> DatasetOptions:
        """Return the default options for ``source``, which is downloaded or generated if necessary."""
        by_path = {Path(options["data_root"]).expanduser().resolve(): options for options in defaults}
        options = by_path.get(Path(source).expanduser().resolve())
        has_names = (options and options["yolo_names"]) or (self.yolo_names and not self.extra_sources)
        path = locate_dataset(source, detect_idd=not has_names)
        empty = DatasetOptions(data_root="", yolo_names=[], rename={}, policy={}, unlabeled_classes=[])
        return {**(options or by_path.get(path, empty)), "data_root": str(path)}

    def _read_one_of_several(self, options: DatasetOptions) -> tuple[DatasetOptions, AnnotationSet]:
        """Read a dataset with those of ``yolo_names`` and ``rename`` that apply to it."""
        rename = {**options["rename"], **self.rename}
        try:
            annotations = read_annotations(Path(options["data_root"]), options["yolo_names"], rename, options["policy"])
        except MissingClassNamesError:
            if not self.yolo_names:
                raise
            return self._read_one_of_several({**options, "yolo_names": list(self.yolo_names)})
        except UnknownRenameError as error:
            known = {old: new for old, new in self.rename.items() if normalize_class_name(old) not in error.names}
            if known == self.rename:
                raise
            return replace(self, rename=known)._read_one_of_several(options)
        return {**options, "rename": rename}, annotations

    def _check_options_are_used(self, datasets: Sequence[DatasetOptions]) -> None:
        if self.yolo_names and not any(options["yolo_names"] == list(self.yolo_names) for options in datasets):
            raise InputError("--classes has no effect, because every --data names its own classes; use --rename")
        if unused := [old for old in self.rename if not any(old in options["rename"] for options in datasets)]:
            raise InputError(f"--rename names {unused}, but no --data has such a class")

    def locate_report_images(self, datasets: Sequence[DatasetOptions]) -> None:
        """Find the reports' source files under ``source_directories``. The user's cache keeps their paths."""
        if not self.source_directories:
            return
        reports = list(filter(is_report_directory, (resolve_annotation_source(options).path for options in datasets)))
        if not reports:
            raise InputError(f"--photos applies to a report, but {datasets[0]['data_root']} is not one")
        for report in reports:
            find_reviewed_images(report, self.source_directories)

    def resolve_datasets(self, defaults: Sequence[DatasetOptions] = ()) -> list[DatasetOptions]:
        """Return the options with which each dataset is read.

        Args:
            defaults: Options from a config or a run. Each applies only to the dataset at its ``data_root``.
        """
        datasets: list[DatasetOptions] = []
        for source in (self.source or DEFAULT_DATA, *self.extra_sources):
            options = self._locate_dataset(source, defaults)
            if any(options["data_root"] == other["data_root"] for other in datasets):
                raise InputError(f"--data {source} is given twice; use --data-weights to sample a dataset more often")
            options["policy"] = options["policy"] | self.policy
            options["default_split"] = "train" if datasets else None
            datasets.append(options)
        self.locate_report_images(datasets)
        if len(datasets) == 1:
            datasets[0]["yolo_names"] = list(self.yolo_names or datasets[0]["yolo_names"])
            datasets[0]["rename"] = {**datasets[0]["rename"], **self.rename}
            return datasets

        results = [self._read_one_of_several(options) for options in datasets]
        classes = list_union_classes(annotations.classes for _, annotations in results)
        for options, annotations in results:
            undeclared = [] if self.all_labeled else [name for name in classes if name not in annotations.classes]
            options["unlabeled_classes"] = list_union_classes([options["unlabeled_classes"], undeclared])
        datasets = [options for options, _ in results]
        self._check_options_are_used(datasets)
        return datasets

    def read_annotations(self) -> AnnotationSet:
        """Return the annotations of the dataset, or the union of several."""
        return read_datasets(self.resolve_datasets())

    def get_annotation_source(self) -> AnnotationSource:
        """Return the annotation files of the first dataset, which a split directory only refers to."""
        return resolve_annotation_source(self.resolve_datasets()[0])

    def get_roles(
        self, classes: Sequence[str], known_roles: Mapping[str, str | None] | None = None
    ) -> dict[str, str | None]:
        """Return the role of each class: insulator, defect, other, or None if it is unknown.

        The options take precedence over ``known_roles``, and those over what the class's name suggests.
        """
        named = set(map(normalize_class_name, (*self.insulator_classes, *self.defect_classes)))
        known = {name: role for name, role in (known_roles or {}).items() if role and name not in named}
        roles = assign_roles(classes, self.insulator_classes, self.defect_classes)
        return {name: known.get(name, role) for name, role in roles.items()}
