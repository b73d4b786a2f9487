"""A tower seen from above, as SVG: north, a defect, the tower's other defects, and the direction of the overview."""

import math
from collections.abc import Sequence
from string.templatelib import Template

MIN_RADIUS_M = 8
_RADIUS = 36  # in SVG units, of the circle that holds every defect

type Offset = tuple[float, float]  # east and north of the tower's center, in meters


def render_tower_plan(offset_m: Offset, other_offsets_m: Sequence[Offset], camera_offset_m: Offset | None) -> Template:
    """Draw the plan with north up. The camera's arrow shows its direction, and not its distance."""
    radius_m = max(MIN_RADIUS_M, *(math.hypot(*offset) for offset in (offset_m, *other_offsets_m)))
    scale, bar_m = _RADIUS / radius_m, 5 * math.ceil(radius_m / 15)
    x, y, arrow = offset_m[0] * scale, -offset_m[1] * scale, None
    others = [
        t'<circle cx="{east * scale:.1f}" cy="{-north * scale:.1f}" r="1.6" fill="#586374"/>'
        for east, north in other_offsets_m
    ]
    if camera_offset_m:
        bearing_deg = math.degrees(math.atan2(offset_m[0] - camera_offset_m[0], offset_m[1] - camera_offset_m[1]))
        arrow = t"""<path transform="translate({x:.1f} {y:.1f}) rotate({bearing_deg:.0f})" d="M0 19V5m-2.5 4L0 5l2.5 4"
          stroke="#14539a" fill="none"/>"""
    return t"""<svg class="plan" viewBox="-56 -56 112 112" role="img" aria-label="Plan of the tower" font-size="6">
      <path d="M-4-4h8v8h-8zl8 8m0-8l-8 8" stroke="#1c2430" stroke-width=".6" fill="none"/>
      <path d="M-49-38v-14m-2.5 4l2.5-4l2.5 4" stroke="#1c2430" fill="none"/><text x="-45" y="-46">N</text>
      <path d="M-52 52h{bar_m * scale:.1f}" stroke="#1c2430"/><text x="-52" y="49">{bar_m} m</text>
      {others}{arrow}<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="#ff2d20"/></svg>"""
