"""Simulated ultrasound biomicroscopy of the anterior chamber angle, with exact anatomy."""

from ocumetry.ubm.phantom.patient import Scan, simulate_patient, simulate_scans

__all__ = ["Scan", "simulate_patient", "simulate_scans"]
