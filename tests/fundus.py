"""Simulated eyes as crops and as whole photos, for the shipped models."""

from functools import cache

import cv2
import numpy as np
from PIL import Image

from ocumetry.onh.synthetic import simulate_patient


@cache
def _patient(number):
    return simulate_patient(5, number)


def drawn(patient=0, eye="OD", visit=0):
    return _patient(patient)[3 * (eye == "OS") + visit]


def crop(patient=0, eye="OD", visit=0):
    return drawn(patient, eye, visit).image.copy()


def whole(picture, at=(300, 520), width=1100):
    """The crop, faded into a round field at `at`; and the x and y of its disc there."""
    side = len(picture.image)
    edge = np.median(picture.image[np.r_[:20, -20:0]], axis=(0, 1))
    share = np.clip((side / 2 - np.hypot(*(np.mgrid[:side, :side] - side / 2))) / 25, 0, 1)
    photo = np.full((width, width, 3), edge)
    left, top = at[0] - side // 2, at[1] - side // 2
    photo[top : top + side, left : left + side] += share[..., None] * (picture.image - edge)
    photo *= (np.hypot(*(np.mgrid[:width, :width] - width / 2)) < width / 2 - 4)[..., None]
    disc = picture.fields["disc_x"] + left, picture.fields["disc_y"] + top
    return photo.astype(np.uint8), np.array(disc)


def tilted(rgb, degrees=0.0, zoom=1.0):
    height, width = rgb.shape[:2]
    pose = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, zoom)
    return cv2.warpAffine(rgb, pose, (width, height))


def saved(rgb, name, **options):
    Image.fromarray(rgb).save(name, **options)
    return name


def diameter(picture):
    """Of the simulated disc, from the area of its bright part."""
    closed = cv2.morphologyEx(picture.image[..., 1], cv2.MORPH_CLOSE, np.ones((17, 17), np.uint8))
    return 2 * np.sqrt((closed > 1.35 * np.median(closed)).sum() / np.pi)


def with_haemorrhage(picture, hour=7, length=0.22, width=0.08):
    """A third darker in green, across the disc's edge at a clock hour. Sizes are in diameters."""
    across, turn = diameter(picture), np.radians(30 * hour - 90)
    disc = np.array([picture.fields["disc_x"], picture.fields["disc_y"]])
    at = disc + across / 2 * np.array([np.cos(turn), np.sin(turn)])
    cover = np.zeros(picture.image.shape[:2], np.float32)
    cv2.ellipse(cover, (at, (length * across, width * across), np.degrees(turn)), 1, -1)
    lost = cv2.GaussianBlur(cover, (0, 0), 1)[..., None] * (0.12, 0.35, 0.3)
    return (picture.image * (1 - lost)).astype(np.uint8)
