"""insulator-inspect's speed on 4K video, beside Ultralytics at the same frame stride."""

from collections.abc import Sequence
from pathlib import Path

import av
import cv2

from insulator_inspect.io.images import read_image

from .inspection import run_inspect
from .processes import run_peer

FRAME_WH = (3840, 2160)
FRAME_RATE = 30
FRAME_STRIDE = 15
BIT_RATE = 60_000_000
CLIP_FRAME_COUNT = 60  # encoded once and then repeated, since encoding is far slower than decoding
PAN_PX_PER_FRAME = 4
ENCODERS = {"H.264": "libx264", "H.265": "libx265"}


def write_video(
    image_paths: Sequence[Path], frame_count: int, encoder: str, path: Path, size_wh: tuple[int, int] = FRAME_WH
) -> None:
    """Write ``frame_count`` frames that pan across the images, with a keyframe and a new image every second."""
    clip_path, (width, height) = path.with_stem(f"{path.stem}-clip"), size_wh
    options = {"preset": "superfast"}
    if encoder == "libx265":
        options["x265-params"] = "log-level=none:open-gop=0"
    with av.open(clip_path, "w") as clip:
        stream = clip.add_stream(encoder, FRAME_RATE, options, width=width, height=height, bit_rate=BIT_RATE)
        assert isinstance(stream, av.VideoStream)
        stream.gop_size = FRAME_RATE
        for number in range(min(frame_count, CLIP_FRAME_COUNT)):
            image_index, step = divmod(number, FRAME_RATE)
            if step == 0:
                image = read_image(image_paths[image_index % len(image_paths)])[0]
                image = cv2.resize(image, (width + FRAME_RATE * PAN_PX_PER_FRAME, height))
            left = step * PAN_PX_PER_FRAME
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(image[:, left : left + width].copy(), "bgr24")))
        clip.mux(stream.encode())
    with av.open(path, "w") as output:
        for first_number in range(0, frame_count, CLIP_FRAME_COUNT):
            with av.open(clip_path) as source:
                if first_number == 0:
                    output_stream = output.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if packet.pts is not None and packet.dts is not None and packet.time_base:
                        offset = round(first_number / FRAME_RATE / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, output_stream
                        output.mux(packet)


def round_frame_count(frame_count: int) -> int:
    """Round to a positive multiple of ``CLIP_FRAME_COUNT``."""
    return max(round(frame_count / CLIP_FRAME_COUNT), 1) * CLIP_FRAME_COUNT


def measure_video(
    image_paths: Sequence[Path], frame_count: int, model: Path, peer_python: Path | None, temp_directory: Path
) -> dict[str, dict[str, float]]:
    """Return video frames per second by codec, then by tool. Ours is for the whole command, with its report."""
    rates: dict[str, dict[str, float]] = {}
    for codec, encoder in ENCODERS.items():
        write_video(image_paths, frame_count, encoder, path := temp_directory / f"{encoder}.mp4")
        rates[codec] = {}
        if peer_python:
            peer = run_peer(peer_python, temp_directory, "measure_ultralytics_inference", "yolo11s", path, FRAME_STRIDE)
            rates[codec][f"Ultralytics {peer['version']} yolo11s, OpenVINO"] = peer["images_per_second"] * FRAME_STRIDE
        for options in (["--fast"], []):
            usage, _ = run_inspect(path, model, temp_directory, "--frame-stride", FRAME_STRIDE, *options)
            rates[codec][" ".join(["insulator-inspect", *options])] = frame_count / usage["seconds"]
    return rates
