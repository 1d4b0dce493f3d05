"""Finding photos that are rescaled or recompressed copies of one another."""

import numpy as np

FINGERPRINT_SIDE = 16  # a fingerprint is the photo at this size: uint8 (16, 16, 3)
_SAME_PHOTO = 2.0  # the RMS difference, in levels, that recompressing or rescaling leaves
_CANDIDATES = 8


def find_copies(photos: np.ndarray, others: np.ndarray | None = None) -> list[tuple[int, int]]:
    """(i, j) for each fingerprint i that copies one of `others`, or an earlier one of its own."""
    photos = photos.astype(np.float32)
    originals = photos if others is None else others.astype(np.float32)
    copies = []
    for i, candidates in enumerate(_roughly_alike(photos, originals)):
        allowed = candidates[candidates < (i if others is None else len(originals))]
        differences = np.square(originals[allowed] - photos[i]).mean((1, 2, 3))
        if len(matches := allowed[differences <= _SAME_PHOTO**2]):
            copies.append((i, int(matches.min())))
    return copies


def _roughly_alike(photos: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """For each photo, the nearest originals by their quarters' colours, padded with their count.

    Averages differ no more than the pixels do, so no copy is missed, and a tree searches twelve
    numbers quickly.
    """
    from scipy.spatial import KDTree

    def quarters(fingerprints: np.ndarray) -> np.ndarray:
        half = FINGERPRINT_SIDE // 2
        return fingerprints.reshape(-1, 2, half, 2, half, 3).mean((2, 4)).reshape(-1, 12)

    reach = _SAME_PHOTO * 12**0.5
    return KDTree(quarters(originals)).query(
        quarters(photos), _CANDIDATES, distance_upper_bound=reach
    )[1]
