"""Labelled videos that actrec draws itself."""
