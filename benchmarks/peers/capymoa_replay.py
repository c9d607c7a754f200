"""CapyMOA's experience replay in its own evaluation loop, which has no delay. Usage: capymoa_replay.py WORK RESULT"""

import sys

import numpy as np
import torch
from capymoa.classifier import Finetune
from capymoa.ocl.evaluation import ocl_train_eval_loop
from capymoa.ocl.strategy import ExperienceReplay
from capymoa.stream import Schema
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

work = np.load(sys.argv[1])
train, test = (
    TensorDataset(torch.from_numpy(work[f"{split}pixels"]).float().div_(255), torch.from_numpy(work[f"{split}labels"]))
    for split in ("", "test_")
)


def loader(data: TensorDataset, chosen: np.ndarray, batch: int) -> DataLoader:
    """It takes each batch in one slice, as CapyMOA's preloaded data sets do."""
    return DataLoader(data, batch_size=None, sampler=torch.from_numpy(np.flatnonzero(chosen)).split(batch))


in_task = [work["tasks"] == task for task in range(5)]
in_test = [np.isin(work["test_labels"], work["labels"][chosen]) for chosen in in_task]

torch.set_num_threads(1)
torch.manual_seed(0)
schema = Schema.from_custom([*map(str, range(784)), "label"], "label", {"label": list(map(str, range(10)))})
network = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
learner = Finetune(schema, network, torch.optim.Adam(network.parameters(), lr=0.001, fused=True))
found = ocl_train_eval_loop(
    ExperienceReplay(learner, buffer_size=128),
    [loader(train, chosen, 32) for chosen in in_task],
    [loader(test, chosen, 512) for chosen in in_test],
    continual_evaluations=5,
)
correct = found.anytime_accuracy_all * len(test)
np.savez(sys.argv[2], online=found.ttt.cumulative.accuracy() / 100, holdout=correct)
