"""Unpacks and downloads zips into the cache, atomically."""

import hashlib
import shutil
import urllib.request
import zipfile
import zlib
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import get_cache_directory, remove_partial_files, write_atomically

MAX_UNPACKED_BYTES = 500 * 2**30
_UTF8_FLAG = 0x800


def _list_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """List the members with their names decoded. macOS and many Linux tools write UTF-8 without the flag for it."""
    members = archive.infolist()
    for member in members:
        if not member.flag_bits & _UTF8_FLAG:
            with suppress(UnicodeError):  # a legacy code page; see list_zip_spellings
                member.filename = member.filename.encode("cp437").decode()
    return members


def _extract_members(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], directory: Path) -> None:
    size = sum(member.file_size for member in members)
    if size > (limit := min(shutil.disk_usage(directory.parent).free, MAX_UNPACKED_BYTES)):
        raise InputError(
            f"{archive.filename}: unpacks to {size / 2**30:.1f} GB, more than the {limit / 2**30:.1f} GB allowed"
        )
    with write_atomically(directory) as temp_path:
        temp_path.mkdir()
        for member in tqdm(members, "Unpacking", unit="file", leave=False, delay=1):
            member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
            archive.extract(member, temp_path)  # which drops drive letters, leading slashes and ".."


def unpack_if_zip(path: Path) -> Path:
    """Return the directory that a zip is unpacked to. Any other path is returned unchanged."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return path
    try:
        with zipfile.ZipFile(path) as archive:
            members = _list_members(archive)
            digest = hashlib.sha256(repr([(m.filename, m.CRC, m.file_size) for m in members]).encode()).hexdigest()
            directory = get_cache_directory() / "unpacked" / f"{path.stem}-{digest[:16]}"
            if not directory.is_dir():
                with FileLock(directory.parent / ".lock"):  # a concurrent command waits, and then reuses the result
                    remove_partial_files(directory.parent, directory.name)
                    if not directory.is_dir():
                        _extract_members(archive, members, directory)
    # RuntimeError: encrypted, or an unknown compression method. UnicodeError: a name wrongly flagged as UTF-8.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be unpacked ({error})") from error
    return directory


def download_zip(url: str, path: Path) -> None:
    """Download ``url`` to ``path``, and raise ``InputError`` unless it is a complete zip."""
    try:
        with write_atomically(path) as temp_path:
            with urllib.request.urlopen(url, timeout=60) as response, temp_path.open("wb") as file:
                total = int(response.headers.get("Content-Length", 0)) or None
                with tqdm.wrapattr(
                    file, "write", total=total, desc=f"Downloading {path.name}", leave=False
                ) as counting_file:
                    shutil.copyfileobj(response, counting_file)
            size = temp_path.stat().st_size
            # A zip's directory is at its end, so this also detects truncation when the server gave no length.
            if total not in (None, size) or not zipfile.is_zipfile(temp_path):
                raise OSError(f"HTTP {response.status} with {size} bytes, which are not a complete zip")
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"{url}: download failed ({error}); open that address in a browser, save the zip, "
            "and pass it as --data FILE.zip"
        ) from error
