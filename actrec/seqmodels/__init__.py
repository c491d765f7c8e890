"""Models of cached features: the probe, the basic LSTM, and RACNN with its ablations."""
