"""`actrec extract`: bring a store up to date with a folder of videos."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from actrec.datasets import listed_ids
from actrec.errors import ActrecError, VideoError, require_choice
from actrec.extract.backbones import PRESETS, find_backbone
from actrec.extract.encoder import Encoder, load_networks
from actrec.extract.pipeline import encode_videos
from actrec.features import Kind, StoreWriter
from actrec.hardware import Hardware, choose_hardware
from actrec.inventory import has_changed, identify
from actrec.memory import reusing_memory
from actrec.progress import log, progress
from actrec.segments import playing_order
from actrec.video import DecodePool, find_videos, paths_of, require_decoder


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """`extracted` and `up_to_date` count videos. `failures` gives the cause for each of the rest."""

    streams: list[str]
    extracted: int
    up_to_date: int
    failures: dict[str, str]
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
    decoder: str = "pyav",
    device: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
) -> Extraction:
    """Cache the features of every video below `videos` that the store `out` lacks.

    `appearance` and `motion` replace the preset's backbones, and "none" leaves one out. With `labels`,
    only the listed videos or segments are extracted.
    """
    start = time.perf_counter()
    hardware = choose_hardware(device, precision, shared=True)
    team = hardware.team
    require_decoder(decoder)
    found = find_videos(Path(videos))
    listed = set(found if labels is None else listed_ids(found, Path(labels), allow_missing=allow_missing))
    writer = StoreWriter(Path(out))
    choices: dict[Kind, tuple[str | None, str | Path | None]] = {
        "motion": (motion, motion_weights),
        "appearance": (appearance, appearance_weights),
    }
    encoders = _encoders(preset, choices, hardware)
    paths = paths_of(listed | writer.videos.keys(), found)
    sources, failures = identify(paths, writer.videos, team=team)
    writer.require_same_folder(sources)

    stored = {encoder: writer.stored(encoder.spec, team) for encoder in encoders}
    jobs = {
        name: (paths[name], lacking)
        for name in sorted(listed & sources.keys(), key=playing_order)
        if (lacking := [e for e in encoders if sources[name].content_hash not in stored[e]])
    }
    # Weights that do not fit are refused here, before the store is touched.
    load_networks({encoder for _, lacking in jobs.values() for encoder in lacking})
    writer.begin(sources, [e.spec for e in encoders], {e.spec: e.own_weights for e in encoders}, team)

    streams = [encoder.spec.name for encoder in encoders]
    if jobs:
        log.info("Extracting %s from %d videos on %s", " + ".join(streams), len(jobs), hardware)

    def own_jobs() -> dict[str, str]:
        names = team.share(list(jobs))
        with (
            reusing_memory(),
            DecodePool(hardware.decode_workers(workers)) as pool,
            progress("Extracting", len(names)) as advance,
        ):
            outcomes = encode_videos([jobs[name] for name in names], pool, hardware, batch_size, decoder)
            for name, outcome in zip(names, outcomes, strict=True):
                if isinstance(outcome, VideoError):
                    failures[name] = str(outcome)
                elif has_changed(paths[name], sources[name]):
                    failures[name] = "it changed while it was being read; run the same command again"
                else:
                    for encoder, row in outcome.features.items():
                        writer.add(encoder.spec, name, row, outcome.damaged_frames)
                advance(1)
        writer.flush()  # Here, a full disk is an error that all ranks hear of.
        return failures

    try:
        failures |= team.merged(own_jobs)
    finally:
        writer.finish(failures)
    return Extraction(
        streams=streams,
        extracted=len(jobs.keys() - failures.keys()),
        up_to_date=len(listed - jobs.keys() - failures.keys()),
        failures=dict(sorted(failures.items())),
        seconds=time.perf_counter() - start,
    )


def _encoders(
    preset: str, choices: Mapping[Kind, tuple[str | None, str | Path | None]], hardware: Hardware
) -> list[Encoder]:
    require_choice("preset", preset, PRESETS)
    encoders = []
    for kind, (chosen, weights) in choices.items():
        name = chosen or PRESETS[preset][kind]
        if name.lower() != "none":
            encoders.append(Encoder(find_backbone(name, kind), Path(weights) if weights else None, hardware))
        elif weights:
            raise ActrecError(f"--{kind}-weights has no use with --{kind} none. Leave one of them out.")
    if not encoders:
        raise ActrecError(
            "--appearance and --motion are both none, which leaves nothing to extract. Name one."
        )
    return sorted(encoders, key=lambda encoder: encoder.spec.kind)
