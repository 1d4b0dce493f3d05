"""The usual PySODMetrics loop, for MAE, F, S and E: metrics_peer.py MAPS MASKS [MAPS MASKS]..."""

import sys
from pathlib import Path

import cv2
from py_sod_metrics import MAE, Emeasure, Fmeasure, Smeasure


def score(maps: Path, masks: Path) -> None:
    metrics = [MAE(), Fmeasure(), Smeasure(), Emeasure()]
    for path in sorted(masks.iterdir()):
        pair = [cv2.imread(str(x), cv2.IMREAD_GRAYSCALE) for x in (maps / path.name, path)]
        for metric in metrics:
            metric.step(*pair)
    print([metric.get_results() for metric in metrics][::2])


if __name__ == "__main__":
    for maps, masks in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        score(Path(maps), Path(masks))
