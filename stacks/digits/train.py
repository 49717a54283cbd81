"""Trains a small network with DistributedDataParallel. It is an ordinary torchrun script."""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # torch would import it later, and it would then keep the process group alive
from digits import accuracy, load_data, make_network
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--lr", type=float, default=0.005)
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    train, held_out = load_data()
    sampler: DistributedSampler[int] = DistributedSampler(train)
    loader = DataLoader(train, batch_size=32, sampler=sampler)
    network = make_network().to(device)
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    print(f"rank {rank} of {world_size} trains on {len(sampler)} images an epoch, on {device}")

    for epoch in range(1, args.epochs + 1):
        sampler.set_epoch(epoch)
        for images, targets in loader:
            loss = cross_entropy(model(images.to(device)), targets.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        if rank == 0 and epoch % 5 == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")

    if rank == 0:
        output, score = Path(os.environ.get("TRAINCTL_OUTPUT_DIR", ".")), accuracy(network, held_out)
        torch.save(network.state_dict(), output / "model.pt")
        (output / "metrics.json").write_text(json.dumps({"accuracy": score, "world_size": world_size}))
        print(f"held-out accuracy: {score:.4f}")
    dist.barrier()


if __name__ == "__main__":
    main()
    dist.destroy_process_group()  # once the model is gone, so that Gloo's threads end here and cannot abort the exit
