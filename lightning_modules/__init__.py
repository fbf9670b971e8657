"""The Lightning modules. Importing this package registers them, their networks and losses."""

import ocumetry.losses
import ocumetry.networks  # noqa: F401
from lightning_modules.heatmap_regressor import HeatmapRegressor
from lightning_modules.joint import Joint
from lightning_modules.segmenter import Segmenter
from lightning_modules.siamese_verifier import SiameseVerifier
from lightning_modules.task import Task

__all__ = ["HeatmapRegressor", "Joint", "Segmenter", "SiameseVerifier", "Task"]
