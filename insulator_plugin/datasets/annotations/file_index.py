"""The files of a dataset directory, and the lookup of the image that a label file or a list refers to."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from insulator_inspect.io.images import IMAGE_SUFFIXES
from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import list_files

from .structures import escape_surrogates

_IMAGE_DIRECTORIES = {"images", "jpegimages", "img"}  # as opposed to masks and previews of the same name
_MASK_DIRECTORY = re.compile(r"mask|^seg(mentation|s?$)|panoptic|^annotations?$|^labels?$")
# Windows writes the names in a zip in the system's code page without saying which, and readers assume CP437.
_ZIP_CODE_PAGES = ("utf-8", "gb18030", "cp950", "cp932", "cp949", "cp866", "cp850", "cp852", "cp857", "cp874", "cp1258")
_SPLIT_ALIASES = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


def normalize_split_name(name: str) -> str:
    """Map names such as ``Valid`` and ``training`` to val, train and test."""
    return _SPLIT_ALIASES.get(normalize_class_name(name), normalize_class_name(name))


def _normalize_name(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _split_words(parts: tuple[str, ...]) -> set[str]:
    """Return the path components and the words in them, so that instances_train.json matches train2017/."""
    names = {_normalize_name(part) for part in parts}
    return names | {normalize_split_name(word) for part in names for word in re.findall(r"[^\W\d_]+|\d+", part)}


def list_zip_spellings(name: str) -> list[str]:
    """Return the forms that ``name`` takes when a zip stores it in a code page that the zip does not declare."""
    spellings = []
    for code_page in () if name.isascii() else _ZIP_CODE_PAGES:
        with suppress(UnicodeEncodeError):
            spellings.append(name.encode(code_page).decode("cp437"))
    return spellings


def _raise_unreadable_directory(error: OSError) -> None:
    if Path(error.filename).name != "lost+found":
        raise InputError(
            f"{error.filename}: cannot be listed ({error.strerror}), so images or labels may be missing; "
            "make it readable (chmod -R a+rX), or move it out of the dataset"
        ) from error


class FileIndex:
    """The files and images below ``root``, or only ``files`` of them, with images indexed by stem."""

    def __init__(self, root: Path, files: list[Path] | None = None) -> None:
        self.root = root
        self.files = list_files(root, _raise_unreadable_directory, keep_file_links=True) if files is None else files
        self.images = self.filter_by_suffix(*IMAGE_SUFFIXES)
        for link in self.filter_by_suffix(""):
            if not link.exists():
                raise InputError(f"{link}: is a broken link, so images or labels may be missing; restore or delete it")
        self._by_stem = defaultdict(list)
        for image_path in self.images:
            if (printable := escape_surrogates(str(image_path))) != str(image_path):
                raise InputError(
                    f"{printable}: the name is not UTF-8; rename it, for example with `convmv -r -f GBK -t UTF-8`"
                )
            self._by_stem[_normalize_name(image_path.stem)].append(image_path)

    def filter_by_suffix(self, *suffixes: str) -> list[Path]:
        """Return the files that have one of the lowercase ``suffixes``, in any case."""
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def find_path(self, path: Path) -> Path | None:
        """Find a file or directory case-insensitively, since it may have been named on Windows."""
        if path.exists():
            return path
        known_paths = {
            *self.filter_by_suffix(".txt"),
            *(ancestor for parent in {file.parent for file in self.files} for ancestor in (parent, *parent.parents)),
        }
        return min(
            (other for other in known_paths if _normalize_name(str(other)) == _normalize_name(str(path))), default=None
        )

    def has_image(self, stem: str) -> bool:
        """Return whether an image has this stem, in any case."""
        return _normalize_name(stem) in self._by_stem

    def _get_directory_words(self, path: Path) -> set[str]:
        return _split_words(path.parent.parts[len(self.root.parts) :]) if path.is_relative_to(self.root) else set()

    def find_nearest_files(self, image_path: Path, files: list[Path]) -> list[Path]:
        """Select the label ``files`` whose directory is most like the image's. The others belong to deleted images."""
        shared_counts = [len(self._get_directory_words(file) & self._get_directory_words(image_path)) for file in files]
        return [file for file, count in zip(files, shared_counts, strict=True) if count == max(shared_counts)]

    def find_image(self, name: str, source: Path) -> Path | None:
        """Return the image that ``source`` calls ``name``. Of several with one stem, the most similar path wins."""
        spellings = (name, *list_zip_spellings(name))
        return next(filter(None, (self._find_spelling(spelling, source) for spelling in spellings)), None)

    def _is_mask(self, image: Path) -> bool:
        """Whether ``image`` is a PNG or another lossless file in a directory that is named as masks' are."""
        words = self._get_directory_words(image)
        is_lossless = image.suffix.lower() in (".png", ".bmp", ".tif", ".tiff")
        return (
            is_lossless
            and _normalize_name(image.parent.name) not in _IMAGE_DIRECTORIES
            and any(map(_MASK_DIRECTORY.search, words))
        )

    def _find_spelling(self, name: str, source: Path) -> Path | None:
        named_path = PureWindowsPath(name)  # takes both kinds of slash
        candidates = self._by_stem.get(_normalize_name(named_path.name)) or self._by_stem.get(
            _normalize_name(named_path.stem)
        )
        if not candidates:
            candidates = self._by_stem.get(_normalize_name(PureWindowsPath(named_path.stem).stem), [])  # photo.jpg.xml
            candidates = [
                image_path
                for image_path in candidates
                if _normalize_name(image_path.name) == _normalize_name(named_path.stem)
            ]
        if named_path.suffix.lower() in IMAGE_SUFFIXES:
            # Another suffix is accepted only for an image that was converted after it was annotated.
            same_name = [
                image_path
                for image_path in candidates
                if _normalize_name(image_path.name) == _normalize_name(named_path.name)
            ]
            if same_name and named_path.stem != source.stem:  # in a per-image file, the name only breaks ties
                candidates = same_name
            else:
                candidates = [
                    image_path for image_path in candidates if image_path in same_name or not self._is_mask(image_path)
                ]
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        context_words = self._get_directory_words(source) | _split_words(named_path.parent.parts)
        context_words |= _split_words((source.stem,)) if named_path.stem != source.stem else set()

        def rank_candidate(image_path: Path) -> tuple[int, ...]:
            words = self._get_directory_words(image_path)
            is_exact_path = len(named_path.parts) > 1 and image_path.parts[-len(named_path.parts) :] == named_path.parts
            is_image, in_image_directory = not self._is_mask(image_path), bool(words & _IMAGE_DIRECTORIES)
            return (
                is_exact_path,
                is_image,
                len(words & context_words),
                image_path.name == named_path.name,
                in_image_directory,
                -len(words - context_words),
            )

        best, second = sorted(candidates, key=rank_candidate, reverse=True)[:2]
        if rank_candidate(best) == rank_candidate(second):
            raise InputError(f"{source}: '{name}' could mean {best} or {second}")
        return best
