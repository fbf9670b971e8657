"""Runs exported models, from image file to prediction, without torch."""

from ocumetry.inference.model import Model

__all__ = ["Model"]
