"""An ordinary Lightning script, with Lightning's own checkpoints and resume option."""

import argparse
import gc

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Digits(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def on_train_start(self) -> None:
        self.print(f"begins at step {self.global_step}")

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.005)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", default="checkpoints")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args()

    pixels, labels = load_digits(return_X_y=True)
    data = TensorDataset(torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels))
    # Lightning finds "last" by its name. With a version counter, each attempt would begin another.
    saving = ModelCheckpoint(args.checkpoints, save_last=True, enable_version_counter=False)
    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        num_nodes=args.nodes,
        strategy="ddp",
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Digits(), DataLoader(data, batch_size=32, shuffle=True), ckpt_path="last")
    trainer.print(f"ends at step {trainer.global_step}")


if __name__ == "__main__":
    main()
    if torch.distributed.is_initialized():
        gc.collect()  # with the model gone, Gloo's threads end with their group, and cannot abort the exit
        torch.distributed.destroy_process_group()
