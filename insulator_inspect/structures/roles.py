"""Class names and their roles: insulator, defect or other."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from ..utils.errors import InputError

_INSULATOR = re.compile(r"((glass|porcelain|ceramic|polymer|composite)[ _-])?insulators?([ _-]strings?)?|绝缘子")
_DEFECT = re.compile(
    r"defect|broken|breakage|flashover|damage|crack|missing|pollution|posun|wushan|破损|污闪|闪络|缺陷"
)
_NEGATED = re.compile(r"^(no|not|non)[ _-]|^(non|un)[a-z]|[ _-]?(free|less)$|without|^无")


def normalize_class_name(name: str) -> str:
    """Return the form in which class names are compared: NFC, case-folded, with collapsed whitespace."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("\0", " ").split())


def find_labels_with_role(classes: Sequence[str], roles: Mapping[str, str | None], role: str) -> list[int]:
    """Return the indices of the ``classes`` that have ``role``."""
    return [label for label, name in enumerate(classes) if roles.get(name) == role]


def infer_role(name: str) -> str | None:
    """Infer the role from a normalized class name. Return None if the name is not recognized."""
    if _INSULATOR.fullmatch(name):
        return "insulator"
    return "defect" if _DEFECT.search(name) and not _NEGATED.search(name) else None


def assign_roles(
    classes: Sequence[str], insulators: Sequence[str] = (), defects: Sequence[str] = ()
) -> dict[str, str | None]:
    """Map each class to its role. ``insulators`` and ``defects`` override the inferred roles.

    An unrecognized class is "other" if any role is given explicitly, and None, meaning unknown, otherwise.
    """
    explicit_roles = dict.fromkeys(map(normalize_class_name, insulators), "insulator")
    explicit_roles |= dict.fromkeys(map(normalize_class_name, defects), "defect")
    if unknown := sorted(set(explicit_roles) - set(classes)):
        raise InputError(f"Roles were given for {unknown}, but the classes are {list(classes)}")
    default_role = "other" if explicit_roles else None
    return {name: explicit_roles.get(name) or infer_role(name) or default_role for name in classes}
