"""Scores of one prediction against its labels, in the pixels of the original image."""
