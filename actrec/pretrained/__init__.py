"""Other people's weights: downloading them, reading them as data, and the pixels that they expect."""
