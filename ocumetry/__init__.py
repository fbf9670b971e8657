"""Experiments that measure the eye."""

import os

__version__ = "0.1.0"

# Both libraries would otherwise report to their makers, and read these as they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
