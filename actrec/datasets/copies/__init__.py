"""Finding near-copies among videos, from their thumbnails."""
