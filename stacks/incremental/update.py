"""Trains a registered model further on a CSV of labels and pixels. Every fifth row is held out."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

import trainctl

inputs = Path(os.environ["TRAINCTL_INPUT_DIR"])
network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
network.load_state_dict(torch.load(inputs / "model/model.pt", map_location="cpu"))

rows = torch.tensor(np.loadtxt(inputs / "data", delimiter=","), dtype=torch.float32)
labels, images, held_out = rows[:, 0].long(), rows[:, 1:] / 16, torch.arange(len(rows)) % 5 == 0
optimizer = torch.optim.Adam(network.parameters(), lr=0.005)
for epoch in range(150):
    trainctl.log({"accuracy": (network(images[held_out]).argmax(1) == labels[held_out]).float().mean()}, step=epoch)
    optimizer.zero_grad()
    torch.autograd.backward(nn.functional.cross_entropy(network(images[~held_out]), labels[~held_out]))
    optimizer.step()

torch.save(network.state_dict(), Path(os.environ["TRAINCTL_OUTPUT_DIR"], "model.pt"))
