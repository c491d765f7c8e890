"""Finding videos, decoding them and choosing their frames. Nothing here imports torch."""

from actrec.video.files import content_hash, find_videos, stamp
from actrec.video.pool import DecodePool
from actrec.video.reading import read_clips, read_frames
from actrec.video.sampling import STEPS
from actrec.video.views import Frames, Sampled, View, sample_views

__all__ = [
    "STEPS",
    "DecodePool",
    "Frames",
    "Sampled",
    "View",
    "content_hash",
    "find_videos",
    "read_clips",
    "read_frames",
    "sample_views",
    "stamp",
]
