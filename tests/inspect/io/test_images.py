import numpy as np
import pytest
from helpers import create_texture, write_image
from PIL import Image

from insulator_inspect.io import images
from insulator_inspect.io.images import UnreadableImageError, read_image, read_image_header, read_position
from insulator_inspect.structures.roles import assign_roles
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.letterbox import compute_padded_size, compute_scaled_size, pad_image

# How a camera stores an upright image under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_reads_upright(tmp_path, orientation, suffix):
    path = tmp_path / f"照片{suffix}"
    write_image(path, STORED[orientation](create_texture(1, (800, 400))), orientation)
    image, size_wh = read_image(path, 200)
    assert size_wh == read_image_header(path).size_wh == (800, 400)
    assert np.abs(image[..., ::-1].astype(int) - create_texture(1)).mean() < 6


@pytest.mark.parametrize("mode", ["L", "I;16", "RGBA", "P"])
def test_other_pixel_formats(tmp_path, mode):
    gray = create_texture(2)[..., 0]
    image = Image.fromarray(gray.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(gray).convert(mode)
    image.save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png")[0] == gray[..., None]).all()


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_is_decoded_at_reduced_size(tmp_path, mode):
    Image.fromarray(create_texture(1, (800, 400))).convert(mode).save(tmp_path / "a.jpg", quality=95)
    image, size_wh = images.decode_image(tmp_path / "a.jpg", 150)
    assert size_wh == (800, 400) and np.abs(image[..., ::-1].astype(int) - create_texture(1)).mean() < 6


@pytest.mark.parametrize("fraction", [0, 0.01, 0.7])
def test_truncated_file_is_unreadable(tmp_path, fraction):
    path = write_image(tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(UnreadableImageError, match=r"cut\.jpg"):
        read_image(path, 32)


def test_missing_jpeg_data_is_damage_and_padding_is_not(tmp_path):
    path = write_image(tmp_path / "a.jpg", create_texture(3, (800, 600)))
    data, image = path.read_bytes(), read_image(path)[0]
    middle = len(data) // 2
    for damaged in (data[:middle] + data[middle + 4096 :], data[:middle] + b"\xff\xd9"):
        path.write_bytes(damaged)
        with pytest.raises(UnreadableImageError, match="Corrupt"):
            read_image(path, 100)
    for irregular in (
        data[:-2] + bytes(20) + data[-2:],
        data + b"trailer",
        data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    ):
        path.write_bytes(irregular)
        assert (read_image(path)[0] == image).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
def test_damaged_header_raises_only_unreadable_image_error(tmp_path, suffix):
    path = write_image(
        tmp_path / f"a{suffix}", create_texture(0, (32, 24)), 6, {1: "N", 2: (1, 2, 3), 3: "W", 4: (4, 5, 6)}
    )
    data, rng, unreadable_count = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[min(data.index(b"MM\0*") + rng.integers(-12, 130), len(data) - 1)] = rng.integers(13)
        path.write_bytes(damaged)
        read_position(path)
        try:
            assert read_image(path)[1] in ((32, 24), (24, 32))
        except UnreadableImageError:
            unreadable_count += 1
    assert 0 < unreadable_count < 150


def test_oversized_image_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 19_999)
    with pytest.raises(UnreadableImageError, match="200 x 100 px is above the limit"):
        read_image_header(write_image(tmp_path / "a.jpg"))


def test_position(tmp_path):
    south_west = {1: "S\0", 2: (33, 30, 0), 3: "W", 4: (70, 15, 36)}
    assert read_position(write_image(tmp_path / "a.jpg", gps=south_west)) == pytest.approx((-33.5, -70.26))
    assert read_position(write_image(tmp_path / "b.jpg", gps={1: "N", 2: (0, 0, 0), 3: "E", 4: (0, 0, 0)})) is None
    assert read_position(write_image(tmp_path / "c.jpg")) is None


def test_camera_files(real_data):
    upright, rotated = (read_image(real_data / "camera" / f"Landscape_{n}.jpg", 300)[0] for n in (1, 6))
    assert np.abs(upright.astype(int) - rotated).mean() < 5
    assert read_position(real_data / "camera/DJI_0025.JPG") == pytest.approx((46.84, -91.99), abs=0.01)


def test_letterbox_geometry():
    for width, height in np.random.default_rng(0).integers(1, 9000, (300, 2)).tolist():
        scaled = compute_scaled_size((width, height), 640)
        assert max(scaled) == 640
        assert abs(min(scaled) - min(width, height) * 640 / max(width, height)) <= 1
        assert all(p % 32 == 0 and 0 <= p - s < 32 for p, s in zip(compute_padded_size(scaled), scaled, strict=True))
    assert (pad_image(create_texture(0), (224, 128))[:100, :200] == create_texture(0)).all()


def test_roles():
    names = ["insulator", "broken insulator", "pollution-flashover", "posun", "no defect", "unbroken", "nest"]
    assert list(assign_roles(names).values()) == ["insulator", "defect", "defect", "defect", None, None, None]
    assert assign_roles(["jyz", "nest"], insulators=["JYZ"]) == {"jyz": "insulator", "nest": "other"}
    with pytest.raises(InputError, match="rust"):
        assign_roles(names, defects=["rust"])
