import csv
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from insulator_inspect.geometry.towers import TowerIndex
from insulator_inspect.io import tower_lists
from insulator_inspect.io.tower_lists import read_towers
from insulator_inspect.structures.towers import Tower
from insulator_inspect.utils.errors import InputError


def parse_csv(text):
    Path("towers.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_towers(Path("towers.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "tower,latitude,longitude\n007,46.5,-91.26\n",
        "\ufeffsep=;\r\nLine 7;;\r\nLongitude (°);Tower_ID;LAT;Notes\r\n-91,26;007;46,5;x\r\n;;;\r\n",
        "杆塔号,纬度,经度\n007,４６．５,－９１．２６\n",
        "name\tlat\tlng\n'007\t46.5° N\t91.26 W\n",
        'id,lat,lon\n007,"46°30\'0""N",W91 15 36\n007,4.65E+01,−91.26\n',
    ],
)
def test_csv_dialects(text):
    ((name, *position, _, _),) = {
        tuple(np.round(v, 9) if isinstance(v, float) else v for v in t) for t in parse_csv(text)
    }
    assert (name, position) == ("007", [46.5, -91.26])


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("T1,46,5,-91,26", ":2: has more cells"),
        ("T1,-91.26,46.5", ":2: the latitude is '-91.26'"),
        ("T1,46.5 E,1", "latitude"),
        ("T1,-46.5 N,1", "latitude"),
        ("T1,5187000,577000", "WGS 84"),
        ("T1,,", "latitude is ''"),
        ("T1,1,1\n,2,2", ":3: the tower has no name"),
        ("", "lists no towers"),
    ],
)
def test_ambiguous_rows_are_refused(rows, reason):
    with pytest.raises(InputError, match=reason):
        parse_csv(f"tower,lat,lon\n{rows}\n")


@pytest.mark.parametrize("center", [(46, -92), (0, 179.999), (-80, 0)])
def test_nearest_tower_matches_haversine(center):
    rng = np.random.default_rng(0)
    tower_positions, images = (center + rng.uniform(-0.02, 0.02, (count, 2)) for count in (40, 200))
    tower_index = TowerIndex(
        [Tower(str(i), lat, (lon + 180) % 360 - 180) for i, (lat, lon) in enumerate(tower_positions)], 500
    )
    for image in images:
        (a, b), (c, d) = np.radians(image), np.radians(tower_positions).T
        distances_m = 12_742_000 * np.arcsin(
            np.sqrt(np.sin((c - a) / 2) ** 2 + np.cos(a) * np.cos(c) * np.sin((d - b) / 2) ** 2)
        )
        name, distance = tower_index.assign_tower(dict(latitude=image[0], longitude=image[1]))
        if distances_m.min() <= 500:
            assert (name, distance) == (str(distances_m.argmin()), pytest.approx(distances_m.min(), abs=0.1))
        else:
            assert name.startswith("Site")


def test_clusters_do_not_chain_along_a_line():
    tower_index = TowerIndex([])
    assert [tower_index.assign_tower(dict(latitude=45 + step * 0.0003, longitude=7))[0] for step in range(4)] == [
        "Site 1",
        "Site 1",
        "Site 2",
        "Site 2",
    ]


KML = """<?xml version="1.0" encoding="UTF-8"?><kml xmlns="http://www.opengis.net/kml/2.2"><Document><Folder>
<Placemark><name>route</name><LineString><coordinates>1,2 3,4</coordinates></LineString></Placemark>
<Placemark><name>007</name><ExtendedData><Data name="kV"><value>110</value></Data></ExtendedData>
<Point><coordinates>
  -91.26, 46.5,0
</coordinates></Point></Placemark></Folder></Document></kml>"""
QGIS_KML = """<kml><Placemark><ExtendedData><SchemaData><SimpleData name="Tower_ID">007</SimpleData>
<SimpleData name="kV">110</SimpleData></SchemaData></ExtendedData>
<MultiGeometry><Point><coordinates>-91.26,46.5</coordinates></Point></MultiGeometry></Placemark></kml>"""
GEOJSON = """{"type": "FeatureCollection", "features": [
{"type": "Feature", "properties": null, "geometry": {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}},
{"type": "Feature", "properties": {"name": null, "ref": "007", "kV": 110.0},
 "geometry": {"type": "Point", "coordinates": [-91.26, 46.5, 200]}}]}"""


def write_tower_list(name, text):
    if name.endswith(".kmz"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("__MACOSX/._doc.kml", b"\0")
            archive.writestr("doc.kml", text)
    else:
        Path(name).write_text(text, encoding="utf-8")
    return Path(name)


@pytest.mark.parametrize(
    ("name", "text", "expected_attributes"),
    [
        ("a.csv", "X,Y,Name,kV\n-91.26,46.5,007,110\n", dict(kV="110")),
        ("a.csv", 'WKT,name\n"POINT Z (-91.26 46.5 0)",007\n', {}),
        ("a.csv", "OBJECTID,Name,Tower ID,POINT_X,POINT_Y\n1,Hill,007,-91.26,46.5\n", dict(OBJECTID="1", Name="Hill")),
        ("a.csv", "X,Y,tower,lat,lon\n577000,5187000,007,46.5,-91.26\n", dict(X="577000", Y="5187000")),
        ("a.tsv", "@id\t@lat\t@lon\tref\n123\t46.5\t-91.26\t007\n", {"@id": "123"}),
        ("a.tsv", "@id\t@lat\t@lon\tref\n007\t46.5\t-91.26\t\n", {}),
        (
            "a.csv",
            'tower,lat,lon,n,n\n007,46.5,-91.26,"a\nb, c, d, e, f",6"\n',
            {"n": "a\nb, c, d, e, f", "n (5)": '6"'},
        ),
        ("a.csv", "fid,ref,name,X,Y\n1,,007,-91.26,46.5\n", dict(fid="1")),
        ("a.csv", "OID_,Lat_DD,Long_DD\n007,46.5,-91.26\n", {}),
        ("a.kml", KML.replace("<Document>", '<Document xsi:schemaLocation="a b">'), dict(kV="110")),
        ("a.kml", KML, dict(kV="110")),
        ("a.KML", "\ufeff" + QGIS_KML, dict(kV="110")),
        ("a.kmz", KML, dict(kV="110")),
        ("a.geojson", GEOJSON, dict(kV="110")),
    ],
)
def test_gis_exports(name, text, expected_attributes):
    expected = Tower("007", 46.5, -91.26, attributes=tuple(expected_attributes.items()))
    assert read_towers(write_tower_list(name, text)) == [expected]


def test_kml_in_a_multibyte_encoding():
    Path("a.kml").write_text(KML.replace("UTF-8", "GBK").replace("007", "塔7"), encoding="gbk")
    assert [tower.name for tower in read_towers(Path("a.kml"))] == ["塔7"]


def test_point_in_a_geometry_collection():
    geometry = dict(type="GeometryCollection", geometries=[dict(type="Point", coordinates=[-91.26, 46.5])])
    path = write_tower_list("a.geojson", json.dumps(dict(type="Feature", id="007", geometry=geometry)))
    assert read_towers(path) == [Tower("007", 46.5, -91.26)]


@pytest.mark.parametrize(
    "rows",
    [
        'T1,1,1,"leaning\nT2,2,2,ok\n',
        'T1,1,1,"leaning',
        'T1,1,1,"leaning\nT2,2,2,"ok"\n',
        'T1,1,1,"leaning\nT2,2,2,gap of 6"\n',
        '"T1,1,1,\nT2,2,2,\n',
        pytest.param('T1,1,1,"leaning\n' + "T2,2,2,ok\n" * 20_000, id="past_field_size_limit"),
    ],
)
def test_unclosed_quote_is_refused_with_its_line_number(rows):
    with pytest.raises(InputError, match=r"towers\.csv:4: a quote"):
        parse_csv(f'tower,lat,lon,note\nT0,0,1,"two\nlines"\n{rows}')


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.csv", "X,Y,Name\n577000,5187000,T1\n", "EPSG:4326"),
        ("a.csv", 'WKT,name\n"LINESTRING (1 2, 3 4)",T1\n', ":2: the geometry is"),
        ("a.kml", KML[:-20], "not valid KML"),
        ("a.kml", KML.replace("<name>007</name>", ""), "placemark 2: the tower has no name"),
        ("a.kmz", KML + " " * 2_000_000, "limit of 1 MB"),
        ("a.geojson", GEOJSON[:-5], ":4: is not valid JSON"),
        ("a.geojson", GEOJSON.replace("46.5", "5187000"), "feature 2: the latitude"),
        ("a.json", "[1, 2]", "not a GeoJSON FeatureCollection"),
        ("a.json", "[" * 500_000, "a.json"),
        ("a.shp", "", "export the towers as"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_gis_exports_are_refused(name, text, reason, monkeypatch):
    monkeypatch.setattr(tower_lists, "MAX_TOWER_LIST_BYTES", 10**6)
    with pytest.raises(InputError, match=reason):
        read_towers(write_tower_list(name, text))


def test_random_attributes_survive_csv_quoting():
    rng = np.random.default_rng(0)
    notes = ["a" + "".join(rng.choice([*'塔"; \tb'], 8)) + rng.choice([",", "\n"]) + "z" for _ in range(200)]
    with Path("a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("tower", "lat", "lon", "note"), *((i, 1, 2, n) for i, n in enumerate(notes))])
    assert [dict(tower.attributes)["note"] for tower in read_towers(Path("a.csv"))] == notes
