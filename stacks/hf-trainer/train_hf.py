"""An ordinary script for Hugging Face's Trainer, with its own checkpoints and resume option.

A very small GPT-2 learns the bytes of this file, so nothing is downloaded.
"""

import argparse
import gc
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

LENGTH = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-dir", default="checkpoints")
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()

    text = list(Path(__file__).read_bytes())
    pieces = (text[at : at + LENGTH] for at in range(len(text) - LENGTH))
    config = GPT2Config(
        vocab_size=256, n_positions=LENGTH, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    settings = TrainingArguments(
        args.output_dir,
        max_steps=args.steps,
        learning_rate=0.003,
        save_steps=100,
        save_total_limit=3,
        use_cpu=not torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = Trainer(GPT2LMHeadModel(config), settings, train_dataset=[{"input_ids": p, "labels": p} for p in pieces])
    last = get_last_checkpoint(args.output_dir) if Path(args.output_dir).is_dir() else None
    print(f"begins at step {last.rpartition('-')[2] if last else 0}")
    print(f"ends at step {trainer.train(resume_from_checkpoint=last).global_step}")


if __name__ == "__main__":
    main()
    if torch.distributed.is_initialized():
        gc.collect()  # with the model gone, Gloo's threads end with their group, and cannot abort the exit
        torch.distributed.destroy_process_group()
