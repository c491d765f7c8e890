"""The limits past which one video fails."""

MAX_FRAME_PIXELS = 8192 * 8192
MAX_DAMAGED_SHARE = 0.25
TIMEOUT_S = 3600.0
