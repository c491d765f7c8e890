"""The limits past which one video fails."""

MAX_FRAME_PIXELS = 8192 * 8192
MAX_DAMAGED_SHARE = 0.25
MAX_FRAMES = 5_000_000
STALL_S = 60.0
TIMEOUT_S = 4 * 3600.0
