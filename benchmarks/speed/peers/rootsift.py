"""RootSIFT with RANSAC on each pair of a file, on all cores. Each photo is described once."""

import csv
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np


def describe(path: str) -> tuple[np.ndarray, np.ndarray]:
    green = cv2.resize(cv2.imread(path)[..., 1], (300, 300), interpolation=cv2.INTER_AREA)
    enhanced = cv2.createCLAHE(3.0, (8, 8)).apply(green)
    found, histograms = cv2.SIFT.create(500, 3, 0.01).detectAndCompute(enhanced, None)
    if len(found) < 2:
        return np.empty((0, 2)), np.empty((0, 128))
    rooted = np.sqrt(histograms / (histograms.sum(axis=1, keepdims=True) + 1e-7))
    return cv2.KeyPoint.convert(found), rooted


def inliers(pair: dict[str, str]) -> int:
    (here, ours), (there, theirs) = features[pair["a"]], features[pair["b"]]
    if not len(here) or not len(there):
        return 0
    nearest = cv2.BFMatcher().knnMatch(ours, theirs, 2)
    clear = [(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.9 * b.distance]
    if len(clear) < 3:
        return 0
    sources, targets = np.transpose(clear)
    _, fits = cv2.estimateAffinePartial2D(here[sources], there[targets], ransacReprojThreshold=5)
    return len(np.unique(there[targets[fits.ravel() > 0]].round(), axis=0))


cv2.setNumThreads(1)
with Path(sys.argv[1]).open(encoding="utf-8") as file:
    pairs = list(csv.DictReader(file))
photos = sorted({pair[side] for pair in pairs for side in "ab"})
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    features = dict(zip(photos, pool.map(describe, photos), strict=True))
    print(*pool.map(inliers, pairs), sep="\n")
