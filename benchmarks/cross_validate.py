"""Compare models on three folds of split 1's training groups. No test video is read.

python -m benchmarks.cross_validate STORE LABELS MODEL...
"""

import csv
import sys
import tempfile
from pathlib import Path

import actrec
from actrec.datasets import Labels, group_folds, make_split
from actrec.training.stored import videos_in_store

if __name__ == "__main__":
    store, labels, *models = sys.argv[1:]
    features = actrec.FeatureStore(store)
    parts = make_split(videos_in_store(features, features.latest, Labels(labels)))
    examples = parts.train + parts.val
    for model in models:
        right = 0.0
        for seed, fold in enumerate(map(set, group_folds(examples, 3))):
            rows = [(e.id, e.label, e.group, "test" if e in fold else "train") for e in examples]
            with tempfile.TemporaryDirectory() as work:
                with (table := Path(work, "fold.csv")).open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows([("path", "label", "group", "split"), *rows])
                scores = actrec.train_seq(store, Path(work, "run"), labels=table, model=model, seed=seed).test
            right += scores.top1 * scores.videos
        print(f"{model}: {right / len(examples):.1%} of {len(examples)} videos")
