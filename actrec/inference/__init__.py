"""A finished run in use: load it, predict, evaluate, explain and export."""
