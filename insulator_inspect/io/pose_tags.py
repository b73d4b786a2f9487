"""A camera's altitude and attitude, converted from each maker's conventions to those of ``PoseTags``."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from ..structures.poses import PoseTags

# The gimbals of these DJI cameras do not pan, and their GimbalYawDegree is unreliable: a Mavic Mini writes about 0 at
# any heading. The excluded models are the Inspire's cameras, which pan.
_FIXED_YAW_MODEL = re.compile(r"(?!FC350|FC550|FC65[124]0)FC\d|L\dD")
_HORIZON_PITCH_MAKES = ("dji", "hasselblad")  # their Camera:Pitch is 0 at the horizon, and any other maker's at nadir
_SKYDIO_ORIENTATION = re.compile(r"<drone-skydio:CameraOrientationNED\b.*?(?:/>|</drone-skydio:CameraOri)", re.DOTALL)
_CUE_NUMBER = r" ?[:=]? ?([-+]?\d{1,5}(?:\.\d+)?)"
_CUE_PATTERNS = {
    name: re.compile(rf"\b(?:{label}){_CUE_NUMBER}")
    for name, label in dict(
        height_m=r"rel_alt|H(?= -?[\d.]+m)",
        altitude_m=r"abs_alt|altitude|GPS\((?:[NSEW]: ?[\d.]+, ?){2}",
        yaw_deg="gb_yaw",
        pitch_deg="gb_pitch",
        roll_deg="gb_roll",
    ).items()
}
_CUE_ATTITUDE = re.compile(rf"\bG\.PRY ?\({_CUE_NUMBER}°?,{_CUE_NUMBER}°?,{_CUE_NUMBER}°?\)")
_CUE_ZOOM = re.compile(r"\bdzoom_ratio ?: ?(\d{1,6})(\.\d+)?")
_NADIR_PITCH_DEG = -80
_STEEP_PITCH_DEG = -45  # a gimbal that tilts beyond nadir stays below this


def _parse_number(text: str | None) -> float | None:
    """Parse a decimal or a rational number."""
    try:
        return float(Fraction(text)) if text and "/" in text else float(text or "")
    except ValueError, ZeroDivisionError, OverflowError:
        return None


def _create_tags(values: Mapping[str, float | None]) -> PoseTags:
    tags = PoseTags()
    tags.update({key: round(value, 3) for key, value in values.items() if value is not None and math.isfinite(value)})  # type: ignore[typeddict-item]
    if tags.get("digital_zoom", 1) <= 1:
        tags.pop("digital_zoom", None)
    pitch_deg, roll_deg = tags.get("pitch_deg", 0), tags.get("roll_deg", 0)
    # Beyond nadir, a Mavic 3 Enterprise stores its image upside down, and writes a roll of 180 and the opposite yaw.
    is_beyond_nadir = pitch_deg < _STEEP_PITCH_DEG and abs(roll_deg) > 135
    if roll_deg and pitch_deg > _NADIR_PITCH_DEG and not is_beyond_nadir:
        tags["roll_deg"] = round((roll_deg + 45) % 90 - 45, 3)  # a portrait image is inspected upright
    return tags


def _parse_attitude(xmp: Mapping[str, str], make: str, model: str) -> tuple[float | None, ...]:
    """Return yaw, pitch and roll."""

    def get_numbers(*names: str) -> tuple[float | None, ...]:
        return tuple(_parse_number(xmp.get(name)) for name in names)

    if "GimbalPitchDegree" in xmp:  # DJI, and recent Autel aircraft
        if "FlightYawDegree" in xmp and (_FIXED_YAW_MODEL.match(model) or "GimbalYawDegree" not in xmp):
            return *get_numbers("FlightYawDegree", "GimbalPitchDegree"), 0
        return get_numbers("GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree")
    if "CameraPitchDegree" in xmp:  # Parrot and Skydio
        return get_numbers("CameraYawDegree", "CameraPitchDegree", "CameraRollDegree")
    yaw, pitch, roll = get_numbers("Yaw", "Pitch", "Roll")
    if pitch is None or (make == "autel robotics" and pitch < 0):  # other programs disagree about that sign
        return None, None, None
    pitch -= 0 if make in _HORIZON_PITCH_MAKES else 90
    return yaw, pitch, roll and (-roll if make == "sensefly" else roll)


def parse_camera_orientation(packet: str) -> dict[str, str]:
    """Return Skydio's camera attitude under Parrot's names, since other structures of the packet repeat its own."""
    match = _SKYDIO_ORIENTATION.search(packet)
    angles = re.findall(r":(Yaw|Pitch|Roll)(?:=[\"']|>)([-+.\d]+)", match[0]) if match else ()
    return {f"Camera{name}Degree": value for name, value in angles}


def parse_image_tags(
    xmp: Mapping[str, str], make: str, model: str, altitude_m: float | None, digital_zoom: float | None
) -> PoseTags:
    """Return the tags of an image from its XMP properties, and from the other arguments, which are EXIF values."""
    yaw, pitch, roll = _parse_attitude(xmp, make.casefold(), model or xmp.get("Model", ""))
    return _create_tags(
        dict(
            height_m=_parse_number(xmp.get("RelativeAltitude")),
            altitude_m=_parse_number(xmp.get("AbsoluteAltitude")) or altitude_m,
            yaw_deg=yaw,
            pitch_deg=pitch,
            roll_deg=roll,
            digital_zoom=digital_zoom,
        )
    )


def parse_cue_tags(text: str) -> PoseTags:
    """Return the tags in one subtitle of a DJI or Autel video."""
    values = {name: float(match[1]) for name, pattern in _CUE_PATTERNS.items() if (match := pattern.search(text))}
    if match := _CUE_ATTITUDE.search(text):
        values.update(zip(("pitch_deg", "roll_deg", "yaw_deg"), map(float, match.groups()), strict=True))
    if match := _CUE_ZOOM.search(text):  # 2x is written as 2.00, or in ten-thousandths as 20000
        values["digital_zoom"] = float(match[1] + match[2]) if match[2] else int(match[1]) / 10_000
    return _create_tags(values)
