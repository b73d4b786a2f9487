"""GeoJSON and KML, and the files that have a point for each image with a position."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TextIO
from xml.sax.saxutils import escape

from ..structures.results import STATUSES
from .csv_files import count_boxes, flatten_tower_attributes, format_thresholds
from .formatting import get_status_style
from .summary import ReportContents, list_active_boxes

_IMAGES_DESCRIPTION = (
    "Each point is the camera's position, not the defect's, or the rangefinder's target where position_of says so."
)
_NON_XML_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Feature(NamedTuple):
    """A named point with properties. ``coordinates`` are (longitude, latitude), or None if they are not known."""

    name: str
    style: str
    coordinates: tuple[float, float] | None
    properties: dict[str, Any]


def write_geojson(file: TextIO, features: Iterable[Feature], description: str, summary: dict[str, Any]) -> None:
    """Write a FeatureCollection, one feature at a time."""
    members = dict(description=description, model_sha256=summary["model"]["sha256"], thresholds=summary["thresholds"])
    file.write(json.dumps(dict(type="FeatureCollection", **members))[:-1] + ', "features": [')
    for index, feature in enumerate(features):
        geometry = feature.coordinates and dict(type="Point", coordinates=feature.coordinates)
        file.write(",\n" if index else "\n")
        file.write(json.dumps(dict(type="Feature", geometry=geometry, properties=feature.properties)))
    file.write("\n]}\n")


@lru_cache(maxsize=1024, typed=True)
def _escape_xml(value: Any) -> str:
    return escape(_NON_XML_CHARACTERS.sub("\ufffd", "" if value is None else str(value)), {'"': "&quot;"})


def _format_extended_data(values: dict[str, Any]) -> str:
    fields = (f'<Data name="{_escape_xml(key)}"><value>{_escape_xml(values[key])}</value></Data>' for key in values)
    return f"<ExtendedData>{''.join(fields)}</ExtendedData>"


def _format_placemark(feature: Feature) -> str:
    parts = [f"<name>{_escape_xml(feature.name)}</name>"]
    if capture_time := feature.properties["capture_time"]:
        parts.append(f"<TimeStamp><when>{_escape_xml(capture_time)}</when></TimeStamp>")
    parts += [f"<styleUrl>#{feature.style}</styleUrl>", _format_extended_data(feature.properties)]
    if feature.coordinates:
        longitude, latitude = feature.coordinates
        parts.append(f"<Point><coordinates>{longitude:.7f},{latitude:.7f}</coordinates></Point>")
    return f"\n<Placemark>{''.join(parts)}</Placemark>"


def write_kml(
    file: TextIO, features: Iterable[Feature], description: str, summary: dict[str, Any], colors: dict[str, str]
) -> None:
    """Write a KML document. ``colors`` gives the ``#rrggbb`` of each style.

    Users' text stays out of ``description`` elements, which viewers take for HTML.
    """
    file.write('<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2"><Document>\n')
    file.write(f"<name>{_escape_xml(summary['flight'])}</name><description>{description}</description>\n")
    for style, color in colors.items():
        abgr = f"ff{color[5:7]}{color[3:5]}{color[1:3]}"
        file.write(f'<Style id="{style}"><IconStyle><color>{abgr}</color></IconStyle></Style>\n')
    settings = dict(model_sha256=summary["model"]["sha256"], thresholds=format_thresholds(summary["thresholds"]))
    file.write(_format_extended_data(settings))
    file.writelines(map(_format_placemark, features))
    file.write("\n</Document></kml>\n")


def _iterate_image_features(contents: ReportContents) -> Iterator[Feature]:
    summary = contents.summary
    for result in (result for result in contents.results if "latitude" in result):
        defects, status = list_active_boxes(result, "defect"), result["review"]["status"]
        properties: dict[str, Any] = dict(path=result["path"], status=status)
        properties.update({key: result.get(key) for key in ("tower", "position_of", "capture_time", "content_id")})
        properties.update({key: result[key] for key in ("frame", "time_s", "end_time_s", "error") if key in result})
        properties.update(
            count_boxes(result),
            classes=", ".join(sorted({box["label"] for box in defects})),
            highest_confidence=max((box["score"] for box in defects if box["score"] is not None), default=None),
        )
        if (result["model_sha256"], result["thresholds"]) != (summary["model"]["sha256"], summary["thresholds"]):
            properties.update(model_sha256=result["model_sha256"], thresholds=format_thresholds(result["thresholds"]))
        properties.update(flatten_tower_attributes(result.get("tower_attributes", {})))
        yield Feature(result["path"], status, (result["longitude"], result["latitude"]), properties)


def write_images_geojson(contents: ReportContents, file: TextIO) -> None:
    """Write photos.geojson."""
    write_geojson(file, _iterate_image_features(contents), _IMAGES_DESCRIPTION, contents.summary)


def write_images_kml(contents: ReportContents, file: TextIO) -> None:
    """Write photos.kml."""
    colors: dict[str, str] = {status: get_status_style(status).color for status in STATUSES}
    write_kml(file, _iterate_image_features(contents), _IMAGES_DESCRIPTION, contents.summary, colors)
