"""`actrec extract`: bring a store up to date with a folder of videos."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from actrec.datasets import Labels
from actrec.datasets.choices import Columns
from actrec.errors import ActrecError, VideoError
from actrec.extract.backlog import CHANGED, Backlog
from actrec.extract.choice import choose_backbones
from actrec.extract.dense import Timelines
from actrec.extract.encoder import Encoder, encoders_for
from actrec.extract.pipeline import Encoded, Job, encode_videos
from actrec.features import Source, StoreWriter
from actrec.runtime.hardware import Hardware, choose_hardware
from actrec.runtime.memory import reusing_memory
from actrec.runtime.progress import log, progress
from actrec.video import DecodePool, Region, Video, check_region, require_decoder, scan_folder
from actrec.video.inventory import THUMBNAILS, decode_facts, describe, has_changed, identify, named_videos
from actrec.video.lengths import with_lengths

# A video's source as it was read and its length, or the cause of its failure.
type _Outcome = tuple[Source, float] | str


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """`extracted` and `up_to_date` count videos. `failures` gives the cause for each of the rest."""

    streams: list[str]
    extracted: int
    up_to_date: int
    failures: dict[str, str]
    notes: tuple[str, ...]
    seconds: float


def extract_features(
    videos: str | Path,
    out: str | Path,
    *,
    preset: str | None = None,
    appearance: str | None = None,
    motion: str | None = None,
    appearance_weights: str | Path | None = None,
    motion_weights: str | Path | None = None,
    labels: str | Path | None = None,
    columns: Columns = None,
    allow_missing: bool = False,
    timeline: bool = False,
    step: float | None = None,
    crop: str | Sequence[int] | None = None,
    fps: float | None = None,
    source_fps: float | None = None,
    decoder: str = "pyav",
    device: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
) -> Extraction:
    """Cache the features of every video below `videos` that the store `out` lacks.

    Without a `preset`, a store keeps its backbones and a new one gets "balanced". `appearance` and `motion`,
    which takes names separated by commas, replace those, and "none" leaves one out. With `labels`, only the
    listed videos or segments are extracted. `crop` is x, y, width and height in pixels. `fps` is the rate at
    which a 3D backbone takes a clip's frames, and `source_fps` that of videos which state none.
    With `timeline` or `step`, each whole recording is stored at a step of so many seconds.
    """
    start = time.perf_counter()
    hardware = choose_hardware(device, precision, shared=True)
    ranks = hardware.ranks
    require_decoder(decoder)
    found, decoders = scan_folder(Path(videos)), hardware.decode_workers(workers)
    given = with_lengths(Labels(labels, allow_missing, columns), found, source_fps, decoders)
    writer = StoreWriter(Path(out), ranks)
    region = None if crop is None else Region.of(crop)
    wanted = choose_backbones(
        preset,
        {"appearance": appearance, "motion": motion},
        {"appearance": appearance_weights, "motion": motion_weights},
        writer.latest_streams,
        fps=fps,
        crop=region,
        timeline=timeline or step is not None or (False if labels else None),
        step=step,
    )
    timeline = bool(wanted[0][0].view.step)
    listed = set((given.recordings if timeline else given.used)(found.videos) if labels else found.videos)
    named = named_videos(listed, found, given, source_fps)
    encoders = encoders_for(wanted, hardware)
    named = named_videos(writer.videos, found, Labels(), None) | named
    sources, failures = identify(named, writer.videos, ranks=ranks)
    writer.require_same_folder(sources)

    backlog = Backlog(writer, encoders, named, sources)
    jobs = backlog.jobs(listed & sources.keys())
    # A crop or weights that do not fit are refused here, before the store is touched.
    if region and jobs and len(jobs) == len(listed & sources.keys()):
        _require_fit(region, [video for video, _ in jobs.values()])
    for encoder in {e for _, lacking in jobs.values() for e in (encoders if timeline else lacking)}:
        encoder.load()
    weights = {spec: encoder.own_weights for encoder in encoders for spec in encoder.specs}
    writer.begin(backlog.sources, list(weights), weights, undecoded=sources.keys() - backlog.described)

    def own_jobs() -> dict[str, _Outcome]:
        names, outcomes = ranks.share(list(jobs)), dict[str, _Outcome]()
        with reusing_memory(), progress("Extracting", len(names)) as advance:
            encoded = encode_videos(
                [jobs[n] for n in names], pool, hardware, batch_size, decoder, [THUMBNAILS]
            )
            for name, outcome in zip(names, encoded, strict=True):
                outcomes[name] = _keep(name, outcome, jobs[name][1], backlog, writer)
                advance(1)
        writer.flush()  # Here, a full disk is an error that all ranks hear of.
        return outcomes

    def own_recordings() -> None:
        for name, outcome in decode_facts(backlog.recordings(), pool, ranks, backlog.timed):
            if not isinstance(outcome, str):
                writer.add_facts(name, *outcome)
        writer.flush()

    extracted = set[str]()
    try:
        with DecodePool(decoders) as pool:
            while jobs:
                _announce(jobs, hardware)
                for name, outcome in ranks.merged(own_jobs).items():
                    if isinstance(outcome, str):
                        failures[name] = outcome
                        writer.fail(name)
                    else:
                        writer.settle(name, outcome[0])
                        backlog.done(name, *outcome, jobs[name][1])
                extracted |= {name for name, (_, lacking) in jobs.items() if lacking}
                jobs = backlog.jobs(jobs.keys() - failures.keys())
            if backlog.recordings():
                ranks.each(own_recordings)
            if timeline:
                filled = Timelines(writer, encoders, backlog).fill(listed - failures.keys(), pool, hardware)
                extracted |= filled.keys()
                failures |= {name: cause for name, cause in filled.items() if cause}
    finally:
        writer.finish(failures)
    return Extraction(
        streams=[spec.title for spec in weights],
        extracted=len(extracted - failures.keys()),
        up_to_date=len(listed - extracted - failures.keys()),
        failures=dict(sorted(failures.items())),
        notes=found.notes,
        seconds=time.perf_counter() - start,
    )


def _require_fit(region: Region, videos: Sequence[Video]) -> None:
    """It has to fit some video. The others fail one by one."""
    with DecodePool(1) as pool:
        causes = []
        for outcome in pool.map(check_region, ((video, region) for video in videos)):
            if not isinstance(outcome, VideoError):
                return
            causes.append(outcome)
    raise ActrecError(f"No video can be cropped. {videos[0].path}: {causes[0]}.")


def _announce(jobs: Mapping[str, Job], hardware: Hardware) -> None:
    needed = Counter(encoder for _, lacking in jobs.values() for encoder in lacking)
    for encoder, count in needed.items():
        where = f"on {hardware.device} in {encoder.precision}"
        log.info("Extracting %s from %d videos %s", encoder.name, count, where)
    if count := sum(not lacking for _, lacking in jobs.values()):
        log.info("Decoding %d videos for their lengths and thumbnails", count)


def _keep(
    name: str,
    outcome: Encoded | VideoError,
    encoders: Sequence[Encoder],
    backlog: Backlog,
    writer: StoreWriter,
) -> _Outcome:
    """Store a video's rows and facts."""
    if isinstance(outcome, VideoError):
        return str(outcome)
    video, sampled = backlog.videos[name], outcome.sampled
    if has_changed(video.path, backlog.sources[name]):
        return CHANGED
    source, facts = describe(video, backlog.sources[name], sampled, backlog.timed)
    writer.settle(name, source)
    if name not in backlog.described or source != backlog.sources[name]:
        writer.add_facts(name, source, facts)
    for encoder in encoders:
        precision = encoder.precision_for(sampled.frames[encoder.backbone.view])
        for spec in encoder.specs:
            if backlog.lacks(spec, source.content_hash):
                writer.add(spec, name, outcome.features[spec], sampled.damaged_frames, precision)
    return source, facts.seconds
