"""Summaries of per-case results, with intervals that resample patients."""
