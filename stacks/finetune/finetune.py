"""Fine-tunes a causal language model from Hugging Face on a text file. A preemption repeats no step."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

import trainctl


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch", type=int, default=8, help="on each GPU")
    parser.add_argument("--length", type=int, default=256, help="tokens in each example")
    parser.add_argument("--lr", type=float, default=5e-5)
    return parser.parse_args()


def batch_for(step: int, blocks: torch.Tensor, size: int) -> torch.Tensor:
    """It depends on the step alone, so there is no loader's position to save."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    epoch, index = divmod(step, len(blocks) // (size * ranks))
    order = torch.randperm(len(blocks), generator=torch.Generator().manual_seed(epoch))
    return blocks[order[(index * ranks + rank) * size :][:size]]


@torch.no_grad()
def held_out_loss(network: torch.nn.Module, blocks: torch.Tensor, size: int) -> float:
    network.eval()
    losses = [network(batch, labels=batch).loss * len(batch) for batch in blocks.split(size)]
    network.train()
    return float(sum(losses) / len(blocks))


def main() -> None:
    args, on_gpu = arguments(), torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = torch.tensor(tokenizer(args.text.read_text(encoding="utf-8-sig"), verbose=False).input_ids)
    blocks = tokens[: len(tokens) // args.length * args.length].view(-1, args.length)
    kept_back = min(1 + len(blocks) // 20, 64)
    blocks, held_out = blocks[:-kept_back], blocks[-kept_back:].to(device)
    if len(blocks) < args.batch * dist.get_world_size():
        raise SystemExit(f"{args.text} is too short for one step. Give more text, or a smaller --batch or --length.")

    network = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(device).train()
    model = torch.nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, fused=True)
    schedule = get_cosine_schedule_with_warmup(optimizer, args.steps // 20, args.steps)
    scaler = torch.amp.GradScaler(enabled=on_gpu)

    checkpoint = trainctl.Checkpointer("5m", model=model, optimizer=optimizer, schedule=schedule, scaler=scaler)
    if (first := checkpoint.restore()) == 0 and rank == 0:
        trainctl.log({"held_out_loss": held_out_loss(network, held_out, args.batch)}, step=0)
    for step in range(first, args.steps):
        batch = batch_for(step, blocks, args.batch).to(device)
        with torch.autocast(device.type, torch.float16, enabled=on_gpu):
            loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        trainctl.log({"loss": loss}, step=step)
        checkpoint.step()

    if rank == 0:
        trainctl.log({"held_out_loss": held_out_loss(network, held_out, args.batch)}, step=args.steps)
        into = Path(os.environ.get("TRAINCTL_OUTPUT_DIR", "."), "model")
        network.save_pretrained(into)
        tokenizer.save_pretrained(into)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
