"""Tower lists in CSV, KML, KMZ and GeoJSON."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from ..utils.errors import InputError
from .tables import find_column, read_rows, read_text

MAX_TOWER_LIST_BYTES = 200_000_000

_TOWER_NOUNS = ("tower", "structure", "pole", "pylon")
_OSM_ID_HEADINGS = ("@id", "::id", "osm_id", "full_id")
# In order of preference. "ref" is OpenStreetMap's tag for the number on the tower.
_NAME_HEADINGS = (
    "tower",
    *(f"{noun} {suffix}" for suffix in ("id", "no", "number", "num", "name") for noun in _TOWER_NOUNS),
    *("杆塔号", "杆塔", "ref", "name", *_TOWER_NOUNS[1:], "label", *_OSM_ID_HEADINGS, "objectid", "oid", "fid"),
)
_COORDINATE_HEADINGS = (  # latitude, longitude
    (("latitude", "lat", "lat_dd", "纬度"), ("longitude", "lon", "lng", "long", "lon_dd", "long_dd", "经度")),
    (("y", "point_y", "ycoord", "y coordinate", "shape@y"), ("x", "point_x", "xcoord", "x coordinate", "shape@x")),
)
_WKT_HEADINGS = ("wkt", "wkt_geom", "geometry", "geom", "shape")
_WKT_POINT = re.compile(r"(?:MULTI)?POINT ?Z?M? ?\({1,2} ?([^\s(),]+) ([^\s(),]+)[^(),]*\){1,2}", re.IGNORECASE)
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["']([\w-]+)""")
_SCHEMA_LOCATION = re.compile(rb'xsi:schemaLocation="[^"]*"')


class TowerRecord(NamedTuple):
    """A tower as text, before validation."""

    location: str  # in the file, for error messages
    name: str
    latitude: str
    longitude: str
    attributes: dict[str, str]


def _split_name(fields: dict[str, str], allow_empty_names: bool) -> tuple[str, dict[str, str]]:
    """Return the tower's name and its other non-empty fields.

    With ``allow_empty_names``, a name field that is empty falls back to the next in order of preference.
    """
    headings = [heading for heading, value in fields.items() if value or not allow_empty_names]
    index = find_column(headings, _NAME_HEADINGS)
    name_heading = None if index is None else headings[index]
    attributes = {heading: value for heading, value in fields.items() if value and heading != name_heading}
    return fields.get(name_heading or "", ""), attributes


def _find_position_columns(header: Sequence[str]) -> list[int]:
    """Return the indices of the latitude and longitude columns, or of the WKT column, or none."""
    for headings_by_axis in (*_COORDINATE_HEADINGS, (_WKT_HEADINGS,)):
        indices = [index for headings in headings_by_axis if (index := find_column(header, headings)) is not None]
        if len(indices) == len(headings_by_axis):
            return indices
    return []


def _read_csv(path: Path) -> Iterator[TowerRecord]:
    def is_header(header: list[str]) -> bool:
        return bool(_find_position_columns(header)) and find_column(header, _NAME_HEADINGS) is not None

    header, rows = read_rows(path, is_header, "tower or name, and latitude and longitude, or X and Y, or WKT")
    position_indices = _find_position_columns(header)
    is_osm_export = any(heading in (*_OSM_ID_HEADINGS, "ref") for heading in header)  # many nodes have no ref
    field_indices: dict[str, int] = {}
    for index, heading in enumerate(header):
        if heading and index not in position_indices:
            field_indices[f"{heading} ({index + 1})" if heading in field_indices else heading] = index
    for line_number, cells in rows:
        location, coordinates = f"{path}:{line_number}", [cells[index] for index in position_indices]
        if len(coordinates) == 1:
            if not (point := _WKT_POINT.fullmatch(" ".join(coordinates[0].split()))):
                raise InputError(f"{location}: the geometry is '{coordinates[0][:40]}': expected POINT (x y)")
            coordinates = [point[2], point[1]]
        name, attributes = _split_name({key: cells[index] for key, index in field_indices.items()}, is_osm_export)
        yield TowerRecord(location, name, coordinates[0], coordinates[1], attributes)


def _decode_kml(data: bytes) -> bytes | str:
    """Work around what Expat rejects and Google Earth accepts: multi-byte encodings, and ArcGIS's undeclared prefix."""
    data = _SCHEMA_LOCATION.sub(b"", data.lstrip())
    declaration = _XML_ENCODING.match(data)
    return data.decode(declaration[1].decode()) if declaration else data


def _parse_kml(data: bytes, path: Path) -> Iterator[TowerRecord]:
    """Yield the placemarks that have a point. Lines and polygons, such as the conductors' route, are skipped."""
    try:
        root = ElementTree.fromstring(_decode_kml(data))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: is not valid KML ({error}); export it again") from error
    for number, placemark in enumerate(root.iterfind(".//{*}Placemark"), 1):
        points = placemark.findall("{*}Point") + placemark.findall("{*}MultiGeometry/{*}Point")
        fields = {"name": placemark.findtext("{*}name", "")}
        for element in placemark.iterfind("{*}ExtendedData/{*}Data"):
            fields[element.get("name", "")] = element.findtext("{*}value", "")
        for element in placemark.iterfind("{*}ExtendedData/{*}SchemaData/{*}SimpleData"):
            fields[element.get("name", "")] = element.text or ""
        if "<" not in (description := placemark.findtext("{*}description", "")):  # else it is an HTML pop-up
            fields.setdefault("description", description)
        name, attributes = _split_name({key: value.strip() for key, value in fields.items()}, allow_empty_names=True)
        for point in points:
            longitude, latitude, *_ = (*point.findtext("{*}coordinates", "").split(","), "")
            yield TowerRecord(f"{path}: placemark {number}", name, latitude.strip(), longitude.strip(), attributes)


def _read_kmz(path: Path) -> Iterator[TowerRecord]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member for member in archive.infolist() if re.search(r"(^|/)[^./][^/]*\.kml$", member.filename, re.I)
            ]
            _check_size(path, sum(member.file_size for member in members))
            documents = [archive.read(member) for member in members]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path}: is not a valid KMZ archive ({error}); export it again") from error
    for document in documents:
        yield from _parse_kml(document, path)


def _format_property(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _list_points(geometry: dict[str, Any]) -> list[list[float]]:
    match geometry["type"]:
        case "Point":
            return [geometry["coordinates"]]
        case "MultiPoint":
            return geometry["coordinates"]
        case "GeometryCollection":
            return [point for part in geometry["geometries"] for point in _list_points(part)]
    return []


def _parse_feature(feature: dict[str, Any], location: str) -> Iterator[TowerRecord]:
    fields = {key: _format_property(value) for key, value in (feature.get("properties") or {}).items()}
    name, attributes = _split_name({"id": _format_property(feature.get("id"))} | fields, allow_empty_names=True)
    geometry = feature["geometry"]
    if geometry is None:
        raise InputError(f"{location}: {name or 'the feature'} has no geometry; give it a point or remove it")
    for longitude, latitude, *_ in _list_points(geometry):
        yield TowerRecord(location, name, str(latitude), str(longitude), attributes)


def _read_geojson(path: Path) -> Iterator[TowerRecord]:
    """Yield the point features. Lines and polygons are skipped."""
    text = read_text(path)
    try:
        document = json.loads(text)
        features = [document] if document["type"] == "Feature" else document["features"]
        for number, feature in enumerate(features, 1):
            yield from _parse_feature(feature, f"{path}: feature {number}")
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: is not valid JSON ({error.msg}); export it again") from error
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not a GeoJSON FeatureCollection of points; export it as GeoJSON") from error


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_TOWER_LIST_BYTES:
        limit_mb = MAX_TOWER_LIST_BYTES // 10**6
        raise InputError(f"{path}: is larger than the limit of {limit_mb} MB; export only the inspected lines")


def read_tower_records(path: Path) -> Iterator[TowerRecord]:
    """Read a tower list in the format that its suffix names, by default CSV."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    _check_size(path, path.stat().st_size)
    match path.suffix.lower():
        case ".xlsx" | ".xls" | ".ods":
            raise InputError(f"{path}: is a workbook; save it as 'CSV UTF-8'")
        case ".shp" | ".dbf" | ".gpkg" | ".gpx" | ".osm" | ".zip":
            raise InputError(f"{path}: {path.suffix} files cannot be read; export the towers as GeoJSON, KML or CSV")
        case ".kml":
            return _parse_kml(path.read_bytes(), path)
        case ".kmz":
            return _read_kmz(path)
        case ".geojson" | ".json":
            return _read_geojson(path)
        case _:
            return _read_csv(path)
