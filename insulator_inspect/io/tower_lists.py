"""Tower lists in CSV, KML, KMZ and GeoJSON."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..structures.towers import Tower
from ..utils.errors import InputError
from .tables import find_column, read_rows, read_text
from .tower_names import TowerRecord, name_towers

MAX_TOWER_LIST_BYTES = 200_000_000

_COORDINATE_HEADINGS = (  # latitude, longitude
    (("latitude", "lat", "lat_dd", "纬度"), ("longitude", "lon", "lng", "long", "lon_dd", "long_dd", "经度")),
    (("y", "point_y", "ycoord", "y coordinate", "shape@y"), ("x", "point_x", "xcoord", "x coordinate", "shape@x")),
)
_WKT_HEADINGS = ("wkt", "wkt_geom", "geometry", "geom", "shape")
_WKT_POINT = re.compile(r"(?:MULTI)?POINT ?Z?M? ?\({1,2} ?([^\s(),]+) ([^\s(),]+)[^(),]*\){1,2}", re.IGNORECASE)
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["']([\w-]+)""")
_SCHEMA_LOCATION = re.compile(rb'xsi:schemaLocation="[^"]*"')
_TO_ASCII = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # full-width forms
_NUMBER = r"(\d+(?:[.,]\d*)?(?:E[-+]?\d+)?)"
_ANGLE = re.compile(rf"([-+NSEW]?) ?{_NUMBER}(?:[°º ]+(?:{_NUMBER}['′’ ]*(?:{_NUMBER}[\"″”']*)?)?)? ?([NSEW]?)")


def _parse_degrees(text: str, hemispheres: str, limit: int, description: str) -> float:
    """Parse decimal degrees, or degrees, minutes and seconds. ``hemispheres`` has the positive letter first."""
    if len(text) < 100 and (match := _ANGLE.fullmatch(" ".join(text.translate(_TO_ASCII).upper().split()))):
        prefix, *numbers, suffix = match.groups()
        parts = [float(number.replace(",", ".")) for number in numbers if number]
        degrees, sign = sum(part / 60**power for power, part in enumerate(parts)), prefix + suffix
        if sign in ("", "+", "-", *hemispheres) and degrees <= limit and max(parts[1:], default=0) < 60:
            return -degrees if sign in ("-", hemispheres[1]) else degrees
    raise InputError(f"{description} is '{text}': expected WGS 84 degrees from -{limit} to {limit}, as in EPSG:4326")


def _create_record(
    location: str, latitude: str, longitude: str, fields: dict[str, str], group: str = ""
) -> TowerRecord:
    """Validate the position, and drop the empty fields."""
    stripped_fields = {heading: value.replace("\0", " ").strip() for heading, value in fields.items()}
    return TowerRecord(
        location,
        _parse_degrees(latitude, "NS", 90, f"{location}: the latitude"),
        _parse_degrees(longitude, "EW", 180, f"{location}: the longitude"),
        {heading: value for heading, value in stripped_fields.items() if value},
        group,
    )


def _find_position_columns(header: Sequence[str]) -> list[int]:
    """Return the indices of the latitude and longitude columns, or of the WKT column, or none."""
    for headings_by_axis in (*_COORDINATE_HEADINGS, (_WKT_HEADINGS,)):
        indices = [index for headings in headings_by_axis if (index := find_column(header, headings)) is not None]
        if len(indices) == len(headings_by_axis):
            return indices
    return []


def _read_csv(path: Path) -> Iterator[TowerRecord]:
    expected_columns = "latitude and longitude, or X and Y, or WKT"
    header, rows = read_rows(path, lambda header: bool(_find_position_columns(header)), expected_columns)
    position_indices = _find_position_columns(header)
    field_indices: dict[str, int] = {}
    for index, heading in enumerate(header):
        if heading and index not in position_indices:
            field_indices[f"{heading} ({index + 1})" if heading in field_indices else heading] = index
    for index in field_indices.values():  # pandas and shapefiles turn a column of integers into 1.0, 2.0 and so on
        if all(re.fullmatch(r"(\d+\.0+)?", cells[index]) for _, cells in rows):
            for _, cells in rows:
                cells[index] = cells[index].partition(".")[0]
    for line_number, cells in rows:
        location, coordinates = f"{path}:{line_number}", [cells[index] for index in position_indices]
        if len(coordinates) == 1:
            if not (point := _WKT_POINT.fullmatch(" ".join(coordinates[0].split()))):
                raise InputError(f"{location}: the geometry is '{coordinates[0][:40]}': expected POINT (x y)")
            coordinates = [point[2], point[1]]
        fields = {heading: cells[index] for heading, index in field_indices.items()}
        yield _create_record(location, coordinates[0], coordinates[1], fields)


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
    groups = {
        placemark: folder.findtext("{*}name", "").strip()
        for folder in root.iterfind(".//{*}Folder")
        for placemark in folder.iterfind("{*}Placemark")
    }
    for number, placemark in enumerate(root.iterfind(".//{*}Placemark"), 1):
        points = placemark.findall("{*}Point") + placemark.findall("{*}MultiGeometry/{*}Point")
        fields = {"name": placemark.findtext("{*}name", "")}
        for element in placemark.iterfind("{*}ExtendedData/{*}Data"):
            fields[element.get("name", "")] = element.findtext("{*}value", "")
        for element in placemark.iterfind("{*}ExtendedData/{*}SchemaData/{*}SimpleData"):
            fields[element.get("name", "")] = element.text or ""
        if "<" not in (description := placemark.findtext("{*}description", "")):  # else it is an HTML pop-up
            fields.setdefault("description", description)
        location = f"{path}: placemark {number}"
        for point in points:
            longitude, latitude, *_ = (*point.findtext("{*}coordinates", "").split(","), "")
            yield _create_record(location, latitude.strip(), longitude.strip(), fields, groups.get(placemark, ""))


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
    properties = {"id": feature.get("id")} | (feature.get("properties") or {})
    fields = {key: _format_property(value) for key, value in properties.items()}
    geometry = feature["geometry"]
    if geometry is None:
        raise InputError(f"{location}: has no geometry; give it a point or remove it")
    for longitude, latitude, *_ in _list_points(geometry):
        yield _create_record(location, str(latitude), str(longitude), fields)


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


def _parse_file(path: Path) -> Iterator[TowerRecord]:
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


def read_tower_records(path: Path) -> list[TowerRecord]:
    """Read a tower list in the format that its suffix names, by default CSV."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    _check_size(path, path.stat().st_size)
    if not (records := list(_parse_file(path))):
        raise InputError(f"{path}: lists no towers")
    return records


def read_towers(path: Path, name_field: str | None = None) -> list[Tower]:
    """Read and validate a tower list in CSV, KML, KMZ or GeoJSON. ``name_field`` is the heading of the names."""
    return [
        Tower(name, record.latitude, record.longitude, attributes=tuple(record.fields.items()))
        for name, record in name_towers(read_tower_records(path), name_field).items()
    ]
