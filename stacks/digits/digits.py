"""The data and the network, shared by training and evaluation.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository): 1,797 images of 8 x 8 pixels.
"""

import functools

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import TensorDataset


@functools.cache
def load_data() -> tuple[TensorDataset, TensorDataset]:
    """The training set, and a fifth of the images held out."""
    pixels, labels = load_digits(return_X_y=True)
    images, targets = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
    train, held_out = train_test_split(range(len(labels)), test_size=0.2, stratify=labels, random_state=0)
    return TensorDataset(images[train], targets[train]), TensorDataset(images[held_out], targets[held_out])


def make_network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


@torch.no_grad()
def accuracy(network: nn.Module, data: TensorDataset) -> float:
    images, targets = data.tensors
    guesses = network(images.to(next(network.parameters()).device)).argmax(dim=1).cpu()
    return int((guesses == targets).sum()) / len(targets)
