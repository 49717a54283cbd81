"""Trains with trainctl.Checkpointer, so that a preemption with notice repeats no step and changes no bit.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository).
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import trainctl


def endless(loader: StatefulDataLoader[tuple[torch.Tensor, ...]]) -> Iterator[list[torch.Tensor]]:
    while True:
        yield from loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--every", default="5m", help="a duration, or a number of steps")
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)

    pixels, labels = load_digits(return_X_y=True)
    data = TensorDataset(torch.tensor(pixels[rank::ranks] / 16, dtype=torch.float32), torch.tensor(labels[rank::ranks]))
    loader = StatefulDataLoader(
        data, batch_size=32, shuffle=True, drop_last=True, generator=torch.Generator().manual_seed(rank)
    )
    network = nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10))
    model = nn.parallel.DistributedDataParallel(network.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)

    checkpoint = trainctl.Checkpointer(args.every, model=model, optimizer=optimizer, schedule=schedule, loader=loader)
    first = checkpoint.restore()
    print(f"rank {rank} begins at step {first}")
    for step, (images, targets) in zip(range(first, args.steps), endless(loader), strict=False):
        loss = nn.functional.cross_entropy(model(images.to(device)), targets.to(device))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        trainctl.log({"loss": loss}, step=step)
        checkpoint.step()

    if rank == 0:
        torch.save(network.state_dict(), Path(os.environ.get("TRAINCTL_OUTPUT_DIR", ".")) / "model.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
