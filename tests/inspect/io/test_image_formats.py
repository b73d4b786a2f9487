import io
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import create_texture
from media import encode_jpeg
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from insulator_inspect.io.images import UnreadableImageError, read_image, read_image_header, read_position
from insulator_inspect.io.metadata import read_metadata

GPS = {1: "N", 2: (46, 30, 0), 3: "W", 4: (91, 15, 0)}
JPEG_OPTIONS = dict(baseline={}, restart=dict(restart_marker_rows=1), progressive=dict(progressive=True))


def write_bytes(data, name="a.jpg"):
    Path(name).write_bytes(data)
    return Path(name)


def set_invalid_scan_parameters(data):
    offset = data.index(b"\xff\xda") + 12
    return data[:offset] + b"\0" + data[offset + 1 :]


IRREGULARITIES = dict(
    zeros_before_end=lambda data: data[:-2] + bytes(5000) + data[-2:],
    fill_before_end=lambda data: data[:-2] + b"\x55" * 300 + data[-2:],
    stray_bytes_before_end=lambda data: data[:-2] + bytes(range(1, 30)) + data[-2:],
    stray_bytes_in_header=lambda data: data.replace(b"\xff\xdb", bytes(range(200)) + b"\xff\xdb", 1),
    unknown_jfif_version=lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    zeros_before_restart=lambda data: data.replace(b"\xff\xd1", bytes(300) + b"\xff\xd1", 1),
    stray_bytes_before_restarts=lambda data: re.sub(rb"(?=\xff[\xd0-\xd7])", bytes(range(1, 11)), data),
    invalid_scan_parameters=lambda data: data if b"\xff\xc2" in data else set_invalid_scan_parameters(data),
)
DAMAGE = dict(
    hole=lambda data: data[: len(data) // 3] + data[2 * len(data) // 3 :],
    truncated=lambda data: data[: len(data) // 2],
    truncated_with_end_marker=lambda data: data[: len(data) // 2] + data[-2:],
    zero_filled=lambda data: data[: len(data) // 2] + bytes(10 * len(data)) + data[-2:],
)


@pytest.mark.parametrize("irregularity", IRREGULARITIES)
@pytest.mark.parametrize("kind", JPEG_OPTIONS)
def test_harmless_irregularity_is_read_and_hides_no_damage(kind, irregularity):
    data, add_irregularity = encode_jpeg(**JPEG_OPTIONS[kind]), IRREGULARITIES[irregularity]
    expected = read_image(write_bytes(data))[0]
    assert (read_image(write_bytes(add_irregularity(data)))[0] == expected).all()
    for name, damage in DAMAGE.items():
        with pytest.raises(UnreadableImageError):
            read_image(write_bytes(add_irregularity(damage(data)), f"{name}.jpg"), 80)


def test_padding_is_read_whatever_the_last_data_byte():
    for seed in range(150):
        image = create_texture(seed, (32, 32)) if seed else np.zeros((32, 32, 3), np.uint8)
        data = IRREGULARITIES["zeros_before_end"](encode_jpeg(image))
        assert read_image(write_bytes(data))[1] == (32, 32)


@pytest.mark.parametrize("kind", ["baseline", "restart"])
@pytest.mark.parametrize("padding", [b"", bytes(20_000)], ids=["unpadded", "padded"])
def test_missing_end_marker_is_harmless_and_missing_data_is_not(kind, padding):
    data = encode_jpeg(**JPEG_OPTIONS[kind])
    expected = read_image(write_bytes(data))[0]
    assert (read_image(write_bytes(data[:-2] + padding))[0] == expected).all()
    for size in range(700, len(data) - 20, 97):
        with pytest.raises(UnreadableImageError):
            read_image(write_bytes(data[:size] + padding))


def test_stray_bytes_do_not_hide_missing_restart_intervals():
    data = encode_jpeg(**JPEG_OPTIONS["restart"])
    with pytest.raises(UnreadableImageError):
        read_image(write_bytes(data[: data.index(b"\xff\xd3")] + bytes(range(1, 30)) + data[-2:]))


def test_progressive_jpeg_truncated_between_scans_is_unreadable():
    data = encode_jpeg(progressive=True)
    with pytest.raises(UnreadableImageError):
        read_image(write_bytes(data[: data.rindex(b"\xff\xc4")]))


def test_damaged_cmyk_jpeg_is_unreadable():
    buffer = io.BytesIO()
    Image.fromarray(create_texture(0)).convert("CMYK").save(buffer, "JPEG")
    with pytest.raises(UnreadableImageError, match="Corrupt"):
        read_image(write_bytes(DAMAGE["hole"](buffer.getvalue())))


@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize(
    ("name", "dtype", "full_scale"),
    [
        *(("a.png", np.uint16, full_scale) for full_scale in (255, 1023, 4095, 16383, 65535)),
        ("a.tif", np.uint16, 4095),
        ("a.tif", np.int16, 4095),
        ("a.tif", np.float64, 1),
        *(("a.tif", np.float32, full_scale) for full_scale in (1, 255, 65535)),
    ],
)
def test_high_bit_depth_matches_the_8_bit_image(name, dtype, full_scale, is_color):
    expected = create_texture(2) if is_color else create_texture(2)[..., :1]
    cv2.imwrite(name, (expected * (full_scale / 255)).astype(dtype))
    assert read_image_header(Path(name)).size_wh == (200, 100)
    assert np.abs(read_image(Path(name))[0].astype(int) - expected).max() <= 1


@pytest.mark.parametrize(("dtype", "outlier"), [(np.uint16, 65535), (np.float32, np.nan), (np.float32, -3e38)])
def test_outliers_do_not_change_the_scale(dtype, outlier):
    samples = (create_texture(2)[..., 0] * (1023 / 255)).astype(dtype)
    samples[0, 0] = outlier
    Image.fromarray(samples).save("a.tif")
    assert np.abs(read_image(Path("a.tif"))[0][1:, :, 0].astype(int) - create_texture(2)[1:, :, 0]).max() <= 1


@pytest.mark.parametrize("full_scale", [1, 255])
def test_float_overshoot_and_alpha_do_not_darken_the_image(full_scale):
    samples = np.dstack([create_texture(2) / 255, np.ones((100, 200))]) * full_scale
    samples[0] = 1.05 * full_scale
    cv2.imwrite("a.tif", samples.astype(np.float32))
    assert (read_image(Path("a.tif"))[0][1:] == create_texture(2)[1:]).all()


@pytest.mark.parametrize("orientation", [3, 6])
def test_16_bit_color_tiff_is_upright(orientation):
    stored = np.rot90(create_texture(2), {3: 2, 6: 1}[orientation])
    data = cv2.imencode(".tif", stored.astype(np.uint16) * 257)[1].tobytes()
    planar_configuration_entry = b"\x1c\x01\x03\x00\x01\x00\x00\x00\x01"  # holds the default, so it can be replaced
    data = data.replace(planar_configuration_entry, b"\x12\x01\x03\x00\x01\x00\x00\x00" + bytes([orientation]))
    assert (read_image(write_bytes(data, "a.tif"))[0] == create_texture(2)).all()


CAMERA = dict(latitude=46.5, longitude=-91.25, position_of="camera")
TARGET = dict(LRFTargetLat=46.6, LRFTargetLon=-91.3)


@pytest.mark.parametrize(
    ("gps", "xmp", "expected"),
    [
        (GPS, dict(GpsLatitude=1, GpsLongitude=1), CAMERA),
        (None, dict(GpsLatitude="+46.5", GpsLongtitude="-91.25"), CAMERA),
        (None, "<rdf:RDF><p0:GpsLatitude>46.5</p0:GpsLatitude>\n<p0:GpsLongitude>-91.25</p0:GpsLongitude>", CAMERA),
        (None, '<rdf:RDF><rdf:Description exif:GPSLatitude="46,30.0N" exif:GPSLongitude="91,15,0W"/>', CAMERA),
        (GPS | {2: (46, 30, IFDRational(0, 0))}, None, CAMERA),
        ({2: GPS[2], 4: GPS[4]}, None, {}),
        (GPS | {3: "\0"}, None, {}),
        (GPS | {3: ""}, dict(GpsLatitude=46.5, GpsLongitude=-91.25), CAMERA),
        (None, dict(GpsLatitude="nan", GpsLongitude=1), {}),
        (GPS, TARGET | dict(LRFStatus="TooFar"), CAMERA),
        (GPS, dict(LRFStatus="Normal", LRFTargetLat="0.000", LRFTargetLon="0.000"), CAMERA),
        (
            GPS,
            TARGET | dict(LRFStatus="Normal"),
            dict(latitude=46.6, longitude=-91.3, position_of="target", camera_latitude=46.5, camera_longitude=-91.25),
        ),
    ],
)
def test_position_sources(gps, xmp, expected):
    assert read_metadata(write_bytes(encode_jpeg(gps=gps, xmp=xmp))).to_fields() == expected


def test_xmp_after_large_vendor_segments():
    data = encode_jpeg(xmp=dict(ImageSource="InfraredCamera", GpsLatitude=46.5, GpsLongitude=-91.25))
    app3_segment = b"\xff\xe3\xff\xf2" + bytes(0xFFF0)
    metadata = read_metadata(write_bytes(data[:2] + 10 * app3_segment + data[2:]))
    assert metadata.is_thermal and metadata.to_fields() == CAMERA


def test_position_survives_any_truncation_after_exif():
    data = encode_jpeg(gps=GPS)
    for size in range(data.index(b"\xff\xdb"), 1000, 37):
        assert read_position(write_bytes(data[:size])) == (46.5, -91.25)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "a.dng"])
def test_metadata_of_other_formats(name):
    exif = Image.open(io.BytesIO(encode_jpeg(gps=GPS, exif_tags={36867: "2026:05:04 10:00:00"}))).getexif()
    Image.fromarray(create_texture(0)).save(name, "TIFF" if name == "a.dng" else None, exif=exif)
    assert read_metadata(Path(name)).to_fields() == dict(CAMERA, capture_time="2026-05-04T10:00:00")


@pytest.mark.parametrize(
    ("exif_tags", "xmp", "expected"),
    [
        ({36867: "2026:05:04 10:00:00\0", 36881: "-05:00"}, None, "2026-05-04T10:00:00-05:00"),
        ({36867: "2026:05:04 10:00:00", 36881: "   :  "}, None, "2026-05-04T10:00:00"),
        ({36867: "0000:00:00 00:00:00"}, dict(CreateDate="2026-05-04T10:00:00+02:00"), "2026-05-04T10:00:00+02:00"),
        (None, dict(CreateDate="2026-05-04"), None),
    ],
)
def test_capture_time(exif_tags, xmp, expected):
    metadata = read_metadata(write_bytes(encode_jpeg(exif_tags=exif_tags, xmp=xmp)))
    assert metadata.to_fields().get("capture_time") == expected


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("a.jpg", dict(xmp=dict(ImageSource="InfraredCamera")), True),
        ("a.jpg", dict(xmp="<rdf:RDF><Camera:BandName>\n<rdf:Seq>\n<rdf:li>LWIR</rdf:li></rdf:Seq>"), True),
        ("a.jpg", dict(extra=b"\xff\xe1\x00\x0aFLIR\0\1\0\0"), True),
        ("DJI_20260504100000_0001_T.JPG", {}, True),
        ("DJI_0001_T.JPG", dict(xmp=dict(ImageSource="ZoomCamera")), False),
        ("a.jpg", dict(xmp="<rdf:RDF><drone-skydio:CameraSource>INFRARED</drone-skydio:CameraSource>"), True),
        ("a.jpg", dict(xmp=dict(CameraSource="MAIN_VISIBLE")), False),
        ("DJI_0001_T12.JPG", {}, False),
        ("tower_T.jpg", {}, False),
    ],
)
def test_thermal_detection(name, options, expected):
    assert read_metadata(write_bytes(encode_jpeg(**options), name)).is_thermal == expected


@pytest.mark.parametrize(
    ("make", "description", "app3_byte_count", "expected"),
    [
        ("DJI", "default", 2 * 160 * 128, True),
        ("DJI", "default", 2 * 80 * 64, True),
        ("DJI", "IronRed", 0, True),
        ("", "", 2 * 160 * 128, True),
        ("DJI", "default", 0, False),
        ("DJI", "default", 200, False),
        ("Kodak", "Arctic", 30_000, False),
    ],
)
def test_radiometric_jpeg_without_xmp(make, description, app3_byte_count, expected):
    exif = Image.Exif()
    exif.update({270: description, 271: make})
    app3 = b"\xff\xe3" + (app3_byte_count + 2).to_bytes(2) + bytes(app3_byte_count)
    Image.new("RGB", (160, 128)).save("a.jpg", exif=exif, extra=app3)
    assert read_metadata(Path("a.jpg")).is_thermal == expected
