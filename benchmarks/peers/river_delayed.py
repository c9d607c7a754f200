"""River's delayed evaluation with deep-river, which learns an image at a time. Usage: river_delayed.py WORK RESULT"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from deep_river.classification import Classifier
from river import evaluate, metrics
from torch import nn

work = dict(np.load(sys.argv[1]))
images, test_images = work["pixels"] / np.float32(255), pd.DataFrame(work["test_pixels"] / np.float32(255))
ticks, delays = work["ticks"].tolist(), (work["label_ticks"] - work["ticks"]).tolist()
pass_rows = set((np.searchsorted(ticks, work["holdout_ticks"], side="right") - 1).tolist())

torch.set_num_threads(1)
torch.manual_seed(0)
network = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
model = Classifier(network, loss_fn="cross_entropy", optimizer_fn="adam", lr=0.001)
holdout, row = [], 0


def stream() -> Iterator[tuple[dict[int, float], int]]:
    global row
    for row, label in enumerate(work["labels"].tolist()):
        yield dict(enumerate(images[row].tolist())), label
        if row in pass_rows:
            holdout.append((model.predict_many(test_images).to_numpy() == work["test_labels"]).sum())


online = evaluate.progressive_val_score(
    stream(), model, metrics.Accuracy(), moment=lambda _: ticks[row], delay=lambda *_: delays[row] + 1
)
np.savez(sys.argv[2], online=online.get(), holdout=holdout)
