"""Labels, groups and splits. Works on video ids and content hashes, and never opens a video."""

from actrec.datasets.groups import Example, cluster_numbers, fold_masks, group_folds, unlearnable
from actrec.datasets.labels import Labels
from actrec.datasets.names import source_of, stem_of
from actrec.datasets.recordings import Annotation, Recordings, labelled_recordings
from actrec.datasets.spans import LabelledSpan
from actrec.datasets.splits import Labelled, Split, VideoSet, labelled_examples, make_split
