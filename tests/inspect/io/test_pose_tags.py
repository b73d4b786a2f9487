from pathlib import Path

import pytest
from media import encode_jpeg

from insulator_inspect.io.metadata import read_metadata
from insulator_inspect.io.pose_tags import parse_cue_tags, parse_image_tags

DJI = dict(GimbalYawDegree="-1.10", FlightYawDegree="+55.80", GimbalPitchDegree="-31.10", GimbalRollDegree="+90.50")
CAMERA = dict(Yaw="40", Pitch="60", Roll="2")


@pytest.mark.parametrize(
    ("make", "model", "xmp", "expected"),
    [
        ("DJI", "FC7203", DJI, (55.8, -31.1, 0)),
        ("Hasselblad", "L1D-20c", DJI, (55.8, -31.1, 0)),
        ("DJI", "FC6510", DJI, (-1.1, -31.1, 0.5)),
        ("DJI", "ZH20T", DJI, (-1.1, -31.1, 0.5)),
        ("Parrot", "Anafi", dict(CAMERA, CameraYawDegree="176.3", CameraPitchDegree="-157/2"), (176.3, -78.5, None)),
        ("senseFly", "S.O.D.A.", CAMERA, (40, -30, -2)),
        ("Autel Robotics", "XT701", CAMERA, (40, -30, 2)),
        ("Autel Robotics", "XT701", dict(CAMERA, Pitch="-30"), (None, None, None)),
        ("DJI", "FC220", dict(CAMERA, Pitch="-30"), (40, -30, 2)),
        ("DJI", "M3E", dict(DJI, GimbalPitchDegree="-65", GimbalRollDegree="+180.00"), (-1.1, -65, 180)),
        ("DJI", "FC7203", dict(FlightYawDegree="nan", GimbalPitchDegree="1/0"), (None, None, 0)),
    ],
)
def test_each_convention_gives_the_direction_of_the_camera(make, model, xmp, expected):
    tags = parse_image_tags(xmp, make, model, None, None)
    assert tuple(tags.get(key) for key in ("yaw_deg", "pitch_deg", "roll_deg")) == expected


def test_skydio_camera_orientation_is_told_from_that_of_the_vehicle():
    structures = (("CameraOrientationNED", 127, -7), ("VehicleOrientationNED", 10, 2))
    elements = "".join(
        f'<drone-skydio:{name} drone-skydio:Roll="0" drone-skydio:Pitch="{pitch}" drone-skydio:Yaw="{yaw}"/>'
        for name, yaw, pitch in structures
    )
    Path("a.jpg").write_bytes(encode_jpeg(gps={5: b"\x01", 6: 12.5}, xmp=f"<rdf:RDF>{elements}</rdf:RDF>"))
    assert read_metadata(Path("a.jpg")).pose_tags == dict(altitude_m=-12.5, yaw_deg=127, pitch_deg=-7, roll_deg=0)


@pytest.mark.parametrize(
    "text",
    [
        "[dzoom_ratio: 1.00], [rel_alt: 20.500] [gb_yaw: -68.3 gb_pitch: -30.0 gb_roll: 0.0]",
        "D 4.1m, H 20.5m, H.S 0.00m/s, F.PRY (0.6°, 1.2°, -31.2°), G.PRY (-30.0°, 0.0°, -68.3°)",
    ],
)
def test_subtitles_give_the_height_and_the_gimbal_angles(text):
    assert parse_cue_tags(text) == dict(height_m=20.5, yaw_deg=-68.3, pitch_deg=-30, roll_deg=0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[dzoom_ratio: 10000, delta:0],[rel_alt: 0.300 abs_alt: 549.679]", dict(height_m=0.3, altitude_m=549.679)),
        ("[dzoom_ratio: 20000, delta:0]", dict(digital_zoom=2)),
        ("[dzoom_ratio: 2.50]", dict(digital_zoom=2.5)),
        ("HOME(W: 97.1, N: 32.5) GPS(W: 97.109543, N: 32.593742, 174.21m)", dict(altitude_m=174.21)),
    ],
)
def test_subtitles_give_the_zoom_and_the_altitude_in_each_dialect(text, expected):
    assert parse_cue_tags(text) == expected
