"""Labelled videos as a model's inputs, and a model's scores on them."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.runtime.backoff import Backoff
from actrec.runtime.hardware import Hardware
from actrec.runtime.memory import reusing_memory
from actrec.runtime.progress import progress
from actrec.training.metrics import Scores, score

type Inputs = tuple[Tensor | None, ...]


class Videos(Protocol):
    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def labels(self) -> np.ndarray: ...

    @property
    def scoring_batch_size(self) -> int: ...

    def batches(self, rows: Sequence[np.ndarray], seed: int | None = None) -> Iterator[Inputs]:
        """The inputs of each array of rows, on the device.

        With `seed` they are drawn for training, and a video's draw depends only on that and its row.
        """
        ...


def rows_of(inputs: Inputs, rows: slice) -> Inputs:
    return tuple(x if x is None else x[rows] for x in inputs)


def probabilities(model: nn.Module, inputs: Inputs, hardware: Hardware) -> np.ndarray:
    def in_pieces(pieces: list[slice]) -> np.ndarray:
        with torch.no_grad(), hardware.autocast():
            logits = torch.cat([model.eval()(*rows_of(inputs, piece)) for piece in pieces])
        return logits.float().softmax(-1).cpu().numpy()

    shares = Backoff()(in_pieces, next(len(x) for x in inputs if x is not None))
    if not np.isfinite(shares).all():
        raise ActrecError(
            "The model's scores are not finite. Try --precision fp32, or train with a lower --lr."
        )
    return shares


def in_order(videos: Videos) -> list[np.ndarray]:
    count, size = len(videos.labels), videos.scoring_batch_size
    return np.split(np.arange(count), range(size, count, size))


@reusing_memory()
def score_model(
    model: nn.Module, videos: Videos, hardware: Hardware, groups: Sequence[int] | None = None
) -> Scores:
    def own_rows() -> dict[int, np.ndarray]:
        batches = hardware.ranks.share(in_order(videos))
        outputs: dict[int, np.ndarray] = {}
        with progress("Scoring", sum(map(len, batches))) as advance:
            for batch, inputs in zip(batches, videos.batches(batches), strict=False):
                outputs.update(zip(batch.tolist(), probabilities(model, inputs, hardware), strict=True))
                advance(len(batch))
        return outputs

    rows = hardware.ranks.merged(own_rows)
    return score(
        np.stack([rows[row] for row in range(len(videos.labels))]), videos.labels, videos.ids, groups
    )
