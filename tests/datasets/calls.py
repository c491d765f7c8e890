"""The splitting functions, on plain ids and the path of the labels."""

from actrec import datasets
from actrec.datasets import Labels, VideoSet


def _video_set(hashes, path, allow_missing=False, unusable=None, copies=None):
    videos = VideoSet(hashes, Labels(path, allow_missing), unusable or {})
    vars(videos)["copies"] = copies or {}
    return videos


def make_split(hashes, path, split=1, validate=True, **rest):
    return datasets.make_split(_video_set(hashes, path, **rest), split, validate=validate)


def labelled_examples(hashes, path, split=1, **rest):
    return datasets.labelled_examples(_video_set(hashes, path, **rest), split)


def listed_ids(ids, path, allow_missing=False):
    return Labels(path, allow_missing).used(ids)
