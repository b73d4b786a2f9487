"""Generated videos, and JPEG files with capture metadata."""

import io
from fractions import Fraction

import av
import numpy as np
from helpers import create_texture
from PIL import Image

FRAME_RATE = 10


def encode_jpeg(image=None, gps=None, exif_tags=None, xmp=None, **options):
    """``xmp`` maps DJI's property names to values."""
    exif, buffer = Image.Exif(), io.BytesIO()
    exif.update({key: tags for key, tags in {34853: gps, 34665: exif_tags}.items() if tags})
    if isinstance(xmp, dict):
        properties = " ".join(f'drone-dji:{name}="{value}"' for name, value in xmp.items())
        xmp = f"<x:xmpmeta><rdf:RDF><rdf:Description {properties}/></rdf:RDF></x:xmpmeta>"
    pillow_image = Image.fromarray(create_texture(0, (320, 240)) if image is None else image)
    pillow_image.save(buffer, "JPEG", exif=exif, xmp=(xmp or "").encode(), **options)
    return buffer.getvalue()


def create_frames(count):
    """Return a panning shot."""
    return [np.roll(create_texture(0, (96, 64)), 2 * index, axis=1) for index in range(count)]


def write_video(
    path,
    frames,
    codec="libx264",
    timestamps=None,
    audio_s=0,
    rotation=0,
    metadata=None,
    codec_options=None,
    mirror=False,
    **options,
):
    """Encode BGR ``frames`` with a keyframe every second. ``timestamps`` are in frame periods."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        container.metadata.update(metadata or {})
        stream = container.add_stream(codec, FRAME_RATE, options={"g": "10", **(codec_options or {})})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        audio_stream = audio_s and container.add_stream("mp2", 32000, layout="mono")
        for image, timestamp in zip(frames, timestamps or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = timestamp, Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_stream:
            audio = av.AudioFrame.from_ndarray(np.zeros((1, 32000 * audio_s), np.int16), "s16", "mono")
            audio.sample_rate, audio.pts = 32000, 0
            container.mux(audio_stream.encode(audio) + audio_stream.encode())
    return path


def add_subtitle_tracks(source, target, *tracks):
    """Copy a video, and add tracks, each a list of texts that last one second."""
    target.parent.mkdir(parents=True, exist_ok=True)
    codec = "subrip" if target.suffix == ".mkv" else "mov_text"
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        video_stream = writer.add_stream_from_template(reader.streams.video[0])
        streams = [writer.add_mux_stream(codec, time_base=Fraction(1, 1000)) for _ in tracks]
        for packet in reader.demux():
            if packet.size:
                packet.stream = video_stream
                writer.mux(packet)
        for stream, texts in zip(streams, tracks, strict=True):
            for second, text in enumerate(texts):
                payload = text.encode()
                packet = av.Packet(len(payload).to_bytes(2) + payload if codec == "mov_text" else payload)
                packet.stream, packet.time_base = stream, Fraction(1)
                packet.pts, packet.dts, packet.duration = second, second, 1
                writer.mux(packet)
    return target


def list_packets(path):
    """Return (time in seconds, byte offset, size) of the video packets, in time order."""
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        return sorted((float(packet.pts * packet.time_base), packet.pos, packet.size) for packet in packets)


def overwrite_bytes(path, offset, replacement):
    data = path.read_bytes()
    path.write_bytes(data[:offset] + replacement + data[offset + len(replacement) :])
