import csv
import io
import json
from pathlib import Path

import pytest

from insulator_inspect.cli import main
from insulator_inspect.io.tower_lists import read_tower_records
from insulator_inspect.io.tower_names import name_towers
from insulator_inspect.utils.errors import InputError


def write_csv(rows):
    """Write ``rows``, separated by semicolons, with a position 1.1 km from the previous row's."""
    header, *lines = rows.split(";")
    body = "".join(f"{line},{45 + index / 100},7\n" for index, line in enumerate(lines))
    Path("towers.csv").write_text(f"{header},lat,lon\n{body}", encoding="utf-8")
    return Path("towers.csv")


def write_geojson(rows):
    features = []
    for fields in csv.DictReader(io.StringIO(write_csv(rows).read_text(encoding="utf-8"))):
        geometry = dict(type="Point", coordinates=[float(fields.pop("lon")), float(fields.pop("lat"))])
        properties = {heading: value for heading, value in fields.items() if value}
        features.append(dict(type="Feature", geometry=geometry, properties=properties))
    Path("towers.geojson").write_text(json.dumps(dict(type="FeatureCollection", features=features)))
    return Path("towers.geojson")


def read_names(path, name_field=None):
    """Return the names from south to north."""
    towers = name_towers(read_tower_records(path), name_field)
    return sorted(towers, key=lambda name: towers[name].latitude)


@pytest.mark.parametrize("write_list", [write_csv, write_geojson])
@pytest.mark.parametrize(
    ("rows", "expected_names"),
    [
        ("osm_id,power,structure;71,tower,;72,tower,solid", ["71", "72"]),
        ("@id,pole,ref;node/1,transition,;node/2,,8", ["node/1", "8"]),
        ("id,Structure;1,Steel lattice;2,H-frame", ["1", "2"]),
        ("Tower,Asset ID;Angle,51;Angle,52", ["51", "52"]),
        ("name,id;Pylon,51;Pylon,52", ["51", "52"]),
        ("fid,structure;1,S-14;2,S-15", ["S-14", "S-15"]),
        ("fid,tower;1,North;2,Steel Creek;3,South", ["North", "Steel Creek", "South"]),
        ("OBJECTID,asset_id,asset_type,asset_ref;1,51,tower,;2,52,tower,K 2", ["51", "K 2"]),
        ("FACILITYID,STR_NUM;51,14", ["14"]),
        ("@id,ref;node/1,1;node/2,2;node/3,1", ["1 (node/1)", "2", "1 (node/3)"]),
        ("id,Line Name,tower;1,L7,A;2,L8,A", ["A (L7)", "A (L8)"]),
        ("asset_id,line,tower;51,L7,1;52,L7,1", ["1 (51)", "1 (52)"]),
        ("fid,tower;1,T1;2,T1", ["T1 (45.00000, 7.00000)", "T1 (45.01000, 7.00000)"]),
        ("id,line,tower;1,a,1;2,b,1;3,c,1 (a)", ["1 (1)", "1 (2)", "1 (a)"]),
    ],
)
def test_names(write_list, rows, expected_names):
    assert read_names(write_list(rows)) == expected_names


@pytest.mark.parametrize(("rows", "expected_names"), [("tower;1.0;2.0", ["1", "2"]), ("tower;1.0;1.1", ["1.0", "1.1"])])
def test_integers_saved_as_floats(rows, expected_names):
    assert read_names(write_csv(rows)) == expected_names


def test_kml_folders_qualify_repeated_names():
    folder = "<Folder><name>{}</name><Placemark><name>1</name><Point><coordinates>7,{}</coordinates></Point>"
    folders = "".join(folder.format(*values) + "</Placemark></Folder>" for values in [("L7", 45), ("L8", 46)])
    Path("a.kml").write_text(f"<kml><Folder><name>Grid</name>{folders}</Folder></kml>")
    assert read_names(Path("a.kml")) == ["1 (L7)", "1 (L8)"]


def test_tower_listed_for_each_circuit_is_one_tower():
    Path("a.csv").write_text("tower,circuit,lat,lon\n1,A,45,7\n1,B,45.00002,7.00002\n1,C,45.0002,7\n")
    assert read_names(Path("a.csv")) == ["1 (A)", "1 (C)"]


def test_name_field_is_preferred_and_the_default_becomes_an_attribute():
    towers = name_towers(read_tower_records(write_csv("ref,Mast Kennung;1,M1;2,")), "mast_kennung")
    assert {name: record.fields for name, record in towers.items()} == {"M1": {"ref": "1"}, "2": {}}


@pytest.mark.parametrize("write_list", [write_csv, write_geojson])
@pytest.mark.parametrize(("name_field", "reason"), [(None, "--tower-name FIELD"), ("code", "--tower-name is 'code'")])
def test_refusal_lists_the_fields(write_list, name_field, reason):
    with pytest.raises(InputError, match=reason) as error:
        read_names(write_list("Kennung,structure;M1,lattice"), name_field)
    assert "'Kennung', 'structure'" in str(error.value)


def test_refusal_of_a_list_without_positions_lists_the_fields():
    Path("a.csv").write_text("Line 7\ntower;Breite;Länge\n1;45;7\n", encoding="utf-8")
    with pytest.raises(InputError, match="found 'tower', 'Breite', 'Länge'"):
        read_tower_records(Path("a.csv"))


@pytest.mark.parametrize(
    ("options", "reason"), [([], "--towers is missing"), (["--towers", "towers.csv"], "fields with values are 'ref'")]
)
def test_command_validates_the_name_field(options, reason, capsys):
    write_csv("ref;1")
    assert main(["flight", "--out", "report", "--tower-name", "code", *options]) == 2
    assert reason in capsys.readouterr().err
