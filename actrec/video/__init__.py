"""Finding videos, decoding them and choosing their frames. Nothing here imports torch."""

from actrec.video.decord import require_decoder
from actrec.video.files import Found, content_hash, paths_of, quick_stamp, scan_folder, split_path, stamp
from actrec.video.passes import in_passes
from actrec.video.pool import DecodePool
from actrec.video.rates import DEFAULT_FPS, Video, require_rate
from actrec.video.reading import duration_s, read_clips, read_frames
from actrec.video.regions import Region, check_region
from actrec.video.sampling import STEPS, step_count
from actrec.video.source import RULES
from actrec.video.views import Frames, Sampled, View, sample_views, sample_windows
