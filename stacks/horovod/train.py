"""Fits a linear model with Horovod."""

import os
from pathlib import Path

import horovod.torch as hvd
import numpy as np
import torch

import trainctl

hvd.init()
device = torch.device("cuda", hvd.local_rank()) if torch.cuda.is_available() else torch.device("cpu")
torch.manual_seed(hvd.rank())
features = torch.randn(256, 8, device=device)
targets = features @ torch.arange(8.0, device=device)

model = torch.nn.Linear(8, 1, bias=False).to(device)
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.05), model.named_parameters())
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
for step in range(200):
    optimizer.zero_grad()
    (loss := torch.nn.functional.mse_loss(model(features)[:, 0], targets)).backward()
    optimizer.step()
    trainctl.log({"loss": loss}, step=step)

np.savetxt(Path(os.environ["TRAINCTL_OUTPUT_DIR"], f"weights-{hvd.rank()}.txt"), model.weight.detach().cpu()[0])
