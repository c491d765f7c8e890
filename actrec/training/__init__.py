"""One training loop, one run format and one set of metrics for both model families."""
