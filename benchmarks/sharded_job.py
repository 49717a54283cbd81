"""Saves a model that FSDP has sharded, or restores it and says how much it took from other ranks."""

from typing import cast
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import trainctl
from trainctl.sdk import borrowing

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(8)))
fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters())
model(torch.randn(4, 1024)).square().mean().backward()
optimizer.step()
shards = [cast(DTensor, parameter.detach()).to_local() for parameter in model.parameters()]
trained = [shard.clone() for shard in shards]

checkpoint = trainctl.Checkpointer(every=None, model=model, optimizer=optimizer)
if any(checkpoint.directory.iterdir()):
    for shard in shards:
        shard.zero_()
with mock.patch.object(borrowing, "_write", wraps=borrowing._write) as borrowed:
    step = checkpoint.restore()
if step:
    assert all(map(torch.equal, trained, shards))
    print(f"restored the same weights, and moved {sum(len(call.args[2]) for call in borrowed.mock_calls)}")
else:
    checkpoint.step()
    checkpoint.save()
dist.destroy_process_group()
