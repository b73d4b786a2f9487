"""Classifies H.264 and H.265 packets by their NAL units, without decoding them.

Only H.265 packets are classified as skippable. FFmpeg's H.265 decoder ignores errors in slice data, so decoding a
packet reveals no more damage than these checks do. Its H.264 decoder reports such errors.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

_H264_SLICE_TYPES = {1, 5}
_HEVC_TRAILING_AND_LEADING_TYPES = range(10)  # the even ones are sub-layer non-reference pictures
_HEVC_IDR_TYPES = {19, 20}
_HEVC_PARAMETER_SET_TYPES = {32, 33, 34}
_HEVC_AUXILIARY_TYPES = {35, 38, 39, 40}  # access unit delimiter, filler data, SEI
_MIN_UNIT_BYTES = 2
_FORBIDDEN_SEQUENCE = re.compile(rb"\0\0[\0-\2]")  # emulation prevention keeps these out of a NAL unit
_ZERO_FILL = bytes(16)


class PacketKind(Enum):
    """What the decoder needs a packet for."""

    IDR = auto()  # no later packet depends on an earlier one
    REFERENCE = auto()  # needed for its own frame, and for later packets up to the next IDR
    NON_REFERENCE = auto()  # needed only for its own frame
    ZERO_FILLED = auto()  # damaged, which the decoders often do not report
    OTHER = auto()  # must be decoded


def _is_irregular(unit: bytes) -> bool:
    """Return whether entropy-coded data has a forbidden sequence, or a constant fill as erased storage does."""
    words = np.frombuffer(unit, np.uint64, count=len(unit) // 8)
    return bool(_FORBIDDEN_SEQUENCE.search(unit) or (words[1:] == words[:-1]).any())


def _has_zero_fill(unit: bytes) -> bool:
    return _ZERO_FILL in unit.rstrip(b"\0")  # some encoders pad the end with zeros


class PacketClassifier:
    """Classifies the packets of one stream. In another codec or in an Annex B stream, every packet is ``OTHER``.

    Args:
        codec_name: FFmpeg's name for the codec.
        extradata: The stream's avcC or hvcC record, as in MP4, MOV and Matroska.
    """

    def __init__(self, codec_name: str, extradata: bytes) -> None:
        self._is_hevc = codec_name == "hevc"
        self._length_size = self._temporal_layer_count = 0
        offset = dict(h264=4, hevc=21).get(codec_name, len(extradata))  # of lengthSizeMinusOne
        if extradata.startswith(b"\1") and offset < len(extradata):
            self._length_size = (extradata[offset] & 3) + 1
            self._temporal_layer_count = extradata[offset] >> 3 & 7

    def _split_units(self, data: bytes) -> list[bytes]:
        """Split length-prefixed NAL units. Return an empty list if the lengths do not add up to ``len(data)``."""
        units, offset = [], 0
        while offset < len(data):
            start = offset + self._length_size
            offset = start + int.from_bytes(data[offset:start])
            if not start + _MIN_UNIT_BYTES <= offset <= len(data):
                return []
            units.append(data[start:offset])
        return units

    def _classify_hevc(self, units: list[bytes]) -> PacketKind:
        units = [unit for unit in units if unit[0] >> 1 not in _HEVC_AUXILIARY_TYPES]
        slices = [unit for unit in units if unit[0] >> 1 not in _HEVC_PARAMETER_SET_TYPES]
        if any(map(_has_zero_fill, slices)):
            return PacketKind.ZERO_FILLED
        headers = {unit[:2] for unit in slices}
        if len(headers) != 1 or any(map(_is_irregular, slices)):
            return PacketKind.OTHER
        unit_type, layer_ids = divmod(int.from_bytes(headers.pop()), 1 << 9)
        if unit_type in _HEVC_IDR_TYPES:
            return PacketKind.IDR
        is_base_layer = 1 <= layer_ids <= 7  # nuh_layer_id is 0, which leaves nuh_temporal_id_plus1
        if unit_type not in _HEVC_TRAILING_AND_LEADING_TYPES or not is_base_layer or len(slices) < len(units):
            return PacketKind.OTHER
        # Higher temporal layers may reference a sub-layer non-reference picture.
        if unit_type % 2 == 0 and layer_ids == self._temporal_layer_count:
            return PacketKind.NON_REFERENCE
        return PacketKind.REFERENCE

    def classify(self, data: bytes) -> PacketKind:
        """Return the kind of the packet whose contents are ``data``."""
        units = self._split_units(data)
        if self._is_hevc:
            return self._classify_hevc(units)
        is_zero_filled = any(unit[0] & 0x1F in _H264_SLICE_TYPES and _has_zero_fill(unit) for unit in units)
        return PacketKind.ZERO_FILLED if is_zero_filled else PacketKind.OTHER


def find_required_packets(kinds: Sequence[PacketKind], is_selected: Sequence[bool], is_closed: bool) -> list[bool]:
    """Return, for each of consecutive packets in decoding order, whether it must be decoded.

    Args:
        kinds: The kind of each packet.
        is_selected: Whether the frame of each packet is requested.
        is_closed: Whether an IDR or the end of the stream follows the last packet.
    """
    is_required, has_dependent = [], not is_closed
    for kind, is_requested in zip(reversed(kinds), reversed(is_selected), strict=True):
        is_skippable = kind is PacketKind.NON_REFERENCE or (kind is PacketKind.REFERENCE and not has_dependent)
        is_required.append(is_requested or not is_skippable)
        has_dependent |= is_required[-1]
    return is_required[::-1]
