"""`actrec extract`: bring a store up to date with a folder of videos."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from actrec.datasets import Labels
from actrec.errors import ActrecError, VideoError, require_choice
from actrec.extract.backbones.catalogue import PRESETS, find_backbone
from actrec.extract.backlog import Backlog
from actrec.extract.encoder import Encoder, load_networks
from actrec.extract.pipeline import Encoded, Job, encode_videos
from actrec.features import Kind, Source, StoreWriter
from actrec.runtime.hardware import Hardware, choose_hardware
from actrec.runtime.memory import reusing_memory
from actrec.runtime.progress import log, progress
from actrec.video import DecodePool, require_decoder, scan_folder
from actrec.video.inventory import THUMBNAILS, decode_facts, describe, has_changed, identify, named_videos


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
    preset: str = "fast",
    appearance: str | None = None,
    motion: str | None = None,
    appearance_weights: str | Path | None = None,
    motion_weights: str | Path | None = None,
    labels: str | Path | None = None,
    allow_missing: bool = False,
    fps: float | None = None,
    source_fps: float | None = None,
    decoder: str = "pyav",
    device: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
) -> Extraction:
    """Cache the features of every video below `videos` that the store `out` lacks.

    `appearance` and `motion` replace the preset's backbones, and "none" leaves one out. With `labels`,
    only the listed videos or segments are extracted. `fps` is the rate at which a 3D backbone takes a clip's
    frames, and `source_fps` that of videos which state none.
    """
    start = time.perf_counter()
    hardware = choose_hardware(device, precision, shared=True)
    ranks = hardware.ranks
    require_decoder(decoder)
    found, given = scan_folder(Path(videos)), Labels(labels, allow_missing)
    listed = set(given.used(found.videos) if labels else found.videos)
    named = named_videos(listed, found, given, source_fps)
    writer = StoreWriter(Path(out), ranks)
    choices: dict[Kind, tuple[str | None, str | Path | None]] = {
        "motion": (motion, motion_weights),
        "appearance": (appearance, appearance_weights),
    }
    encoders = _encoders(preset, choices, fps, hardware)
    named = named_videos(writer.videos, found, Labels(), None) | named
    sources, failures = identify(named, writer.videos, ranks=ranks)
    writer.require_same_folder(sources)

    backlog = Backlog(writer, encoders, named, sources)
    jobs = backlog.jobs(listed & sources.keys())
    # Weights that do not fit are refused here, before the store is touched.
    load_networks({encoder for _, lacking in jobs.values() for encoder in lacking})
    weights = {encoder.spec: encoder.own_weights for encoder in encoders}
    writer.begin(backlog.sources, list(weights), weights, undecoded=sources.keys() - backlog.described)

    def own_jobs() -> dict[str, Source | str]:
        names, outcomes = ranks.share(list(jobs)), dict[str, Source | str]()
        with reusing_memory(), progress("Extracting", len(names)) as advance:
            encoded = encode_videos(
                [jobs[n] for n in names], pool, hardware, batch_size, decoder, [THUMBNAILS]
            )
            for name, outcome in zip(names, encoded, strict=True):
                outcomes[name] = _keep(name, outcome, backlog, writer)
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
        with DecodePool(hardware.decode_workers(workers)) as pool:
            while jobs:
                _announce(jobs, hardware)
                for name, outcome in ranks.merged(own_jobs).items():
                    if isinstance(outcome, str):
                        failures[name] = outcome
                        writer.fail(name)
                    else:
                        writer.settle(name, outcome)
                        backlog.done(name, outcome, jobs[name][1])
                extracted |= {name for name, (_, lacking) in jobs.items() if lacking}
                jobs = backlog.jobs(jobs.keys() - failures.keys())
            if backlog.recordings():
                ranks.each(own_recordings)
    finally:
        writer.finish(failures)
    return Extraction(
        streams=[encoder.spec.name for encoder in encoders],
        extracted=len(extracted - failures.keys()),
        up_to_date=len(listed - extracted - failures.keys()),
        failures=dict(sorted(failures.items())),
        notes=found.notes,
        seconds=time.perf_counter() - start,
    )


def _announce(jobs: Mapping[str, Job], hardware: Hardware) -> None:
    needed = Counter(encoder for _, lacking in jobs.values() for encoder in lacking)
    load_networks(needed)
    for encoder, count in needed.items():
        where = f"on {hardware.device} in {encoder.precision}"
        log.info("Extracting %s from %d videos %s", encoder.spec.name, count, where)
    if count := sum(not lacking for _, lacking in jobs.values()):
        log.info("Decoding %d videos for their lengths and thumbnails", count)


def _keep(name: str, outcome: Encoded | VideoError, backlog: Backlog, writer: StoreWriter) -> Source | str:
    """Store a video's rows and facts. Gives its source as it was read, or the cause of its failure."""
    if isinstance(outcome, VideoError):
        return str(outcome)
    video, sampled = backlog.videos[name], outcome.sampled
    if has_changed(video.path, backlog.sources[name]):
        return "it changed while it was being read; run the same command again"
    source, facts = describe(video, backlog.sources[name], sampled, backlog.timed)
    writer.settle(name, source)
    if name not in backlog.described or source != backlog.sources[name]:
        writer.add_facts(name, source, facts)
    for encoder, row in outcome.features.items():
        precision = encoder.precision_for(sampled.frames[encoder.backbone.view])
        writer.add(encoder.spec, name, row, sampled.damaged_frames, precision)
    return source


def _encoders(
    preset: str,
    choices: Mapping[Kind, tuple[str | None, str | Path | None]],
    fps: float | None,
    hardware: Hardware,
) -> list[Encoder]:
    require_choice("preset", preset, PRESETS)
    wanted = []
    for kind, (chosen, weights) in choices.items():
        name = chosen or PRESETS[preset][kind]
        if name.lower() != "none":
            wanted.append((find_backbone(name, kind).at(fps), Path(weights) if weights else None))
        elif weights:
            raise ActrecError(f"--{kind}-weights has no use with --{kind} none. Leave one of them out.")
    if not wanted:
        raise ActrecError(
            "--appearance and --motion are both none, which leaves nothing to extract. Name one."
        )
    if fps is not None and not any(backbone.view.fps for backbone, _ in wanted):
        raise ActrecError(
            "--fps is for backbones that take clips, and these spread single frames over the whole video. "
            "Leave it out, or give --source-fps for videos that state no rate."
        )
    return sorted((Encoder(*pair, hardware) for pair in wanted), key=lambda encoder: encoder.spec.kind)
