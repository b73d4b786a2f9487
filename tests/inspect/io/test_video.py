from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
import pytest
from media import add_subtitle_tracks, create_frames, list_packets, overwrite_bytes, write_video

from insulator_inspect.io import video
from insulator_inspect.io.images import UnreadableImageError
from insulator_inspect.io.telemetry import get_frame_metadata, read_cues
from insulator_inspect.io.video import Frame, LostSpan, read_frames, read_video_info

pytestmark = pytest.mark.filterwarnings("ignore:The muxer did not use these options")

FRAMES = create_frames(40)
FORMATS = [
    ("a.mp4", "libx264"),
    ("a.mov", "libx265"),
    ("a.mkv", "libx264"),
    ("a.ts", "libx264"),
    ("a.avi", "libx264"),
    ("a.avi", "mjpeg"),
    ("a.webm", "libvpx"),
    ("a.wmv", "wmv2"),
]


def decode_video(path, stride=1):
    items = list(read_frames(path, stride))
    return [item for item in items if isinstance(item, Frame)], [item for item in items if isinstance(item, LostSpan)]


def get_lost_numbers(spans):
    return {number for span in spans for number in range(round(10 * span.start_s), round(10 * span.end_s))}


def trim_video(source, target, skipped_packet_count, shift_s):
    """Copy packets without re-encoding, as ``ffmpeg -ss ... -c copy`` does."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in [packet for packet in reader.demux() if packet.size][skipped_packet_count:]:
            shift = round(shift_s / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            writer.mux(packet)
    return target


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_intact_video_has_every_frame_and_no_lost_span(name, codec):
    frames, spans = decode_video(write_video(Path(name), FRAMES, codec), stride=3)
    assert not spans
    assert [frame.number for frame in frames] == list(range(0, 40, 3))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(0, 40, 3) / 10)
    assert np.abs(frames[5].image.astype(int) - FRAMES[15]).mean() < 25


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_rate_and_longer_audio_are_not_losses(name):
    timestamps = [*range(20), *range(45, 85, 2)]
    frames, spans = decode_video(write_video(Path(name), FRAMES, timestamps=timestamps, audio_s=12))
    assert len(frames) == 40 and not spans


@pytest.mark.parametrize(
    ("name", "skipped_packet_count", "shift_s", "expected_count"), [("b.mp4", 0, 1.5, 25), ("b.ts", 4, 0, 30)]
)
def test_trimmed_clip_is_not_damaged(name, skipped_packet_count, shift_s, expected_count):
    path = trim_video(write_video(Path("a.mp4"), FRAMES), Path(name), skipped_packet_count, shift_s)
    frames, spans = decode_video(path)
    assert len(frames) == expected_count and not spans


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mov", "libx265"), ("a.avi", "mjpeg")])
@pytest.mark.parametrize("damaged_numbers", [(0,), (12, 25), (39,)])
def test_bad_packets_are_reported_and_decoding_continues(name, codec, damaged_numbers):
    path = write_video(Path(name), FRAMES, codec)
    for _, offset, size in np.array(list_packets(path))[list(damaged_numbers)].astype(int):
        overwrite_bytes(path, offset, b"\x7f" * size)
    frames, spans = decode_video(path)
    assert all(frame.time_s == pytest.approx(frame.number / 10) for frame in frames)
    lost_numbers = get_lost_numbers(spans)
    assert lost_numbers == set(range(40)) - {frame.number for frame in frames}
    assert set(damaged_numbers) <= lost_numbers and len(lost_numbers) <= 10 * len(damaged_numbers)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_data_that_the_demuxer_skips_is_reported(name):
    path = write_video(Path(name), FRAMES, cluster_time_limit="900")
    packets = list_packets(path)
    overwrite_bytes(path, packets[13][1] - 8, bytes(packets[24][1] - packets[13][1]))
    frames, spans = decode_video(path)
    assert frames[-1].number == 39
    assert set(range(15, 20)) <= get_lost_numbers(spans) == set(range(40)) - {frame.number for frame in frames}


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mjpeg")])
def test_truncated_video_reports_its_missing_end(name, codec):
    path = write_video(Path(name), FRAMES, codec, movflags="faststart")
    path.write_bytes(path.read_bytes()[: list_packets(path)[20][1] + 10])
    frames, spans = decode_video(path)
    assert len(frames) == 20 and spans == [pytest.approx((2, 4))]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_random_damage_raises_only_unreadable_image_error(name):
    path, rng, decoded_count = write_video(Path(name), FRAMES[:12]), np.random.default_rng(0), 0
    original = path.read_bytes()
    for _ in range(25):
        path.write_bytes(original)
        overwrite_bytes(path, rng.integers(len(original)), rng.bytes(rng.integers(1, 60)))
        read_video_info(path)
        try:
            frames, spans = decode_video(path)
        except UnreadableImageError:
            continue
        decoded_count += 1
        assert (np.diff([frame.number for frame in frames]) > 0).all()
        assert all(span.start_s <= span.end_s for span in spans)
    assert decoded_count > 10


def write_hevc(name, parameters, **options):
    """Write noisy frames, whose packets are large enough to be damaged without their headers."""
    noise = np.random.default_rng(0).integers(0, 80, (40, *FRAMES[0].shape), np.uint8)
    codec_options = {"x265-params": f"log-level=none:qp=20:{parameters}"}
    return write_video(Path(name), np.array(FRAMES) // 2 + noise, "libx265", codec_options=codec_options, **options)


def assert_stride_matches_full_decode(path, stride, first_number=0):
    def serialize(items):
        return [(*item[:2], item.image.tobytes()) if isinstance(item, Frame) else item for item in items]

    expected = [
        item
        for item in read_frames(path, 1)
        if isinstance(item, LostSpan) or (item.number >= first_number and item.number % stride == 0)
    ]
    assert expected and serialize(read_frames(path, stride, first_number)) == serialize(expected)


@pytest.mark.parametrize("parameters", ["open-gop=0:bframes=0", "open-gop=0", "open-gop=1", "temporal-layers=3"])
@pytest.mark.parametrize("buffer_size", [4, 300])
def test_skipping_hevc_frames_changes_no_selected_frame(parameters, buffer_size, monkeypatch):
    monkeypatch.setattr(video, "_MAX_BUFFERED_PACKETS", buffer_size)
    path = write_hevc("a.mp4", parameters, timestamps=[*range(20), *range(45, 85, 2)])
    for stride, first_number in ((2, 0), (7, 0), (15, 0), (3, 22)):
        assert_stride_matches_full_decode(path, stride, first_number)


def test_hevc_frames_after_the_last_selected_one_of_a_gop_are_not_decoded(monkeypatch):
    path = write_hevc("a.mkv", "open-gop=0:bframes=0:scenecut=0")
    decode_packet, decoded_numbers = video._Decoder._decode_packet, []

    def record_and_decode(decoder, packet):
        if packet is not None:
            decoded_numbers.append(round(10 * packet.pts * packet.time_base))
        return decode_packet(decoder, packet)

    monkeypatch.setattr(video._Decoder, "_decode_packet", record_and_decode)
    assert [frame.number for frame in decode_video(path, 15)[0]] == [0, 15, 30]
    assert decoded_numbers == [0, *range(10, 16), 20, 30]


@pytest.mark.parametrize("parameters", ["open-gop=0:bframes=0", "open-gop=0"])
def test_skipping_hevc_frames_changes_no_lost_span(parameters):
    path = write_hevc("a.mp4", parameters)
    data = path.read_bytes()
    for _, offset, size in list_packets(path)[8:20]:
        path.write_bytes(data)
        overwrite_bytes(path, offset, b"\x7f" * size)
        assert decode_video(path, 15)[1]
        assert_stride_matches_full_decode(path, 15)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("stride", [1, 15])
def test_zero_filled_block_inside_a_packet_is_reported(codec, stride):
    path = write_video(Path("a.mp4"), FRAMES, codec, codec_options=dict(qp="5"))
    _, offset, size = list_packets(path)[17]
    overwrite_bytes(path, offset + size - 24, bytes(20))
    assert 17 in get_lost_numbers(decode_video(path, stride)[1])


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_frames_are_upright(rotation):
    stored = np.ascontiguousarray(np.rot90(FRAMES[0], -rotation // 90))
    (frame,), _ = decode_video(write_video(Path("a.mp4"), [stored], rotation=rotation))
    assert np.abs(frame.image.astype(int) - FRAMES[0]).mean() < 20


def test_playlist_does_not_open_other_files():
    write_video(Path("other.mp4"), FRAMES[:2])
    Path("a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UnreadableImageError):
        decode_video(Path("a.mp4"))


def test_video_info():
    path = write_video(Path("a.mp4"), FRAMES, metadata=dict(creation_time="2026-05-04T08:00:00Z"))
    assert read_video_info(path) == (40, datetime(2026, 5, 4, 8, tzinfo=UTC))


@pytest.mark.parametrize(
    ("text", "expected_time"),
    [
        (
            '<font size="28">FrameCnt: 1\n2026-05-04 10:00:00.250\n[latitude: -33.5] [longitude: 18.25] </font>',
            "10:00:00.750",
        ),
        ("2026-05-04 10:00:00,250,933\n[iso : 100] [latitude : -33.500000] [longtitude : 18.250000]", "10:00:00.750"),
        ("F/2.8, SS 206.14, ISO 150, EV 0, GPS (18.2500, -33.5000, 10), D 2.80m, H 0.00m", None),
        ("F/6.3, RTK (18.250000, -33.500000, 28), HOME (18.1, -33.1, 103.55m), D 75.36m", None),
        ("HOME(18.1000,-33.1000) 2026.5.4 10:00:00\nGPS(18.2500,-33.5000,16) BAROMETER:1.9", "10:00:00.500"),
        ("2026.05.04 10:00:00\nGPS(-33.5000,18.2500,0.0M) BAROMETER:97.7M", "10:00:00.500"),
        ("HOME(E: 18.1, S: 33.1) 2026-05-04 10:00:00\nGPS(E: 18.250000, S: 33.500000, 174.21m)", "10:00:00.500"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_srt_dialects(text, expected_time, newline):
    no_fix = "[latitude: 0.000000] [longitude: 0.000000] GPS (n/a, n/a, 0)"
    srt = f"\ufeff1\n00:00:00,000 --> 00:00:01,000\n{no_fix}\n\n2\n00:00:01,000 --> 00:00:02,000\n{text}"
    Path("a.SRT").write_text(srt, encoding="utf-8", newline=newline)
    cues = read_cues(Path("a.mp4"), Path("a.SRT"))
    positions = [get_frame_metadata(cues, None, time_s).camera_position for time_s in (0.5, 1, 1.5, 60)]
    assert positions == [None, (-33.5, 18.25), (-33.5, 18.25), None]
    capture_time = get_frame_metadata(cues, None, 1.5).to_fields().get("capture_time")
    assert capture_time == (expected_time and f"2026-05-04T{expected_time}")


TELEMETRY = ["GPS (11.4000, 46.2500, 19), D 30.00m".ljust(65), "F/2.8, ISO 100, GPS (11.4001, 46.2500, 19)"]


def read_positions(video_path, srt_text=None):
    """Return the positions at 0.5 s and 1.5 s."""
    if srt_text:
        Path("a.SRT").write_text(f"1\n00:00:00,000 --> 00:00:02,000\n{srt_text}\n", encoding="utf-8")
    cues = read_cues(video_path, srt_text and Path("a.SRT"))
    return [get_frame_metadata(cues, None, time_s).camera_position for time_s in (0.5, 1.5)]


@pytest.mark.parametrize("name", ["b.mp4", "b.mov", "b.mkv"])
def test_telemetry_in_a_subtitle_track(name):
    path = add_subtitle_tracks(write_video(Path("a.mp4"), FRAMES), Path(name), ["Tower 7"], TELEMETRY)
    assert read_positions(path) == read_positions(path, "A caption") == [(46.25, 11.4), (46.25, 11.4001)]
    assert read_positions(path, "[latitude: 47] [longitude: 12]") == [(47, 12)] * 2
    frames, spans = decode_video(path)
    assert len(frames) == 40 and not spans


@pytest.mark.parametrize(
    ("latitude", "longitude", "expected"),
    [
        (0.785398, -1.570796, (45, -90)),
        (-0.523599, 2.617994, (-30, 150)),
        (0.3, 32.5, (0.3, 32.5)),
        (51, 0.1, (51, 0.1)),
    ],
)
def test_coordinates_in_radians(latitude, longitude, expected):
    position = read_positions(Path("a.mp4"), f"[latitude: {latitude}] [longtitude: {longitude}]")[0]
    assert position == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_mirrored_display_matrix(rotation):
    path = write_video(Path("a.mp4"), FRAMES[:1], rotation=rotation, mirror=True)
    stored_image = decode_video(write_video(Path("b.mp4"), FRAMES[:1]))[0][0].image
    expected = np.rot90(stored_image, rotation // 90)[:, ::-1]
    np.testing.assert_array_equal(decode_video(path)[0][0].image, expected)
    np.testing.assert_array_equal(video.read_frame_at(path, 0), expected)


def test_constant_luminance_clip_is_converted():
    options = {"x265-params": "colormatrix=bt2020c"}
    path = write_video(Path("a.mp4"), FRAMES[:1], "libx265", codec_options=options)
    assert np.abs(decode_video(path)[0][0].image.astype(int) - FRAMES[0]).mean() < 25


def test_header_text_in_another_encoding():
    path = write_video(Path("a.mp4"), FRAMES[:2], metadata=dict(title="Mast-X"))
    path.write_bytes(path.read_bytes().replace(b"Mast-X", b"Mast-\xfc"))
    assert read_video_info(path).frame_count == len(decode_video(path)[0]) == 2
