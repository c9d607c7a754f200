"""The floor: only the network's work, on batches that were chosen beforehand. Usage: bare_loop.py WORK RESULT"""

import gc
import sys

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam  # As in Lookback: the class would import torch's compiler.

work = np.load(sys.argv[1])
images, test_images = (torch.from_numpy(work[name]).float().div_(255) for name in ("pixels", "test_pixels"))
labels, test_labels = torch.from_numpy(work["labels"]), torch.from_numpy(work["test_labels"])
batches = torch.from_numpy(work["update_rows"]).split(work["update_sizes"].tolist())
batches_of: dict[int, list[torch.Tensor]] = {}
for tick, rows in zip(work["update_ticks"].tolist(), batches, strict=True):
    batches_of.setdefault(tick, []).append(rows)
holdout_ticks = set(work["holdout_ticks"].tolist())
first_label_ticks = np.array([work["label_ticks"][labels == label].min() for label in range(10)])

torch.set_num_threads(1)  # Faster than two, on a network this small.
torch.manual_seed(0)
network = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
weights = list(network.parameters())
means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
steps = [torch.zeros(()) for _ in weights]


@torch.no_grad()
def predict(inputs: torch.Tensor, tick: int) -> torch.Tensor:
    """Among the classes that had a label before this tick."""
    known = int((first_label_ticks < tick).sum())
    return network(inputs).log_softmax(1)[:, :known].argmax(1) if known else torch.full([len(inputs)], -1)


predicted, holdout = [], []
for tick, new in enumerate(images.split(np.bincount(work["ticks"]).tolist())):
    predicted.append(predict(new, tick))
    for rows in batches_of.get(tick, ()):
        slopes = torch.autograd.grad(nn.functional.cross_entropy(network(images[rows]), labels[rows]), weights)
        adam(
            weights, list(slopes), means, squares, [], steps, fused=True, amsgrad=False,
            beta1=0.9, beta2=0.999, lr=0.001, weight_decay=0, eps=1e-8, maximize=False,
        )  # fmt: skip
    if tick in holdout_ticks:
        holdout.append(int((predict(test_images, tick + 1) == test_labels).sum()))
np.savez(sys.argv[2], predicted=torch.cat(predicted).numpy(), holdout=holdout)
gc.freeze()  # Likewise, for a quick exit.
