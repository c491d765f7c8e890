"""Backbones, and the pipeline that takes videos through them into a store."""
