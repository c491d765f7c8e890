"""The feature store. It knows nothing of video or of models."""

from actrec.features.facts import FACTS, SHOWN, THUMBNAIL_SIZE, Facts
from actrec.features.reader import FeatureStore, Stream, holds_weights, is_store, spec_paths
from actrec.features.spec import TIMELINE, Kind, Source, Spec, stream_names
from actrec.features.windows import Windows, by_step, stretches, window_key
from actrec.features.writer import StoreWriter
