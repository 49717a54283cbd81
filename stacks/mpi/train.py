"""Fits a linear model with gradients summed over MPI. It saves and resumes by itself, with no library of ours."""

import argparse
import os
from pathlib import Path

import numpy as np
from mpi4py import MPI

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300)
steps, world = parser.parse_args().steps, MPI.COMM_WORLD

features = np.random.default_rng(world.rank).normal(size=(256, 8))
targets = features @ np.arange(8)

saved = Path(os.environ["TRAINCTL_CHECKPOINT_DIR"], "state.npz")
state = np.load(saved) if saved.exists() else {"weights": np.zeros(8), "step": 0}
weights, first = state["weights"], int(state["step"])
print(f"rank {world.rank} of {world.size} begins at step {first}")

for step in range(first, steps):
    gradient = features.T @ (features @ weights - targets) / len(targets)
    weights = weights - 0.05 * world.allreduce(gradient) / world.size
    if world.rank == 0 and (step + 1) % 100 == 0:
        np.savez(partial := saved.with_name(".partial.npz"), weights=weights, step=step + 1)
        partial.replace(saved)

np.savetxt(Path(os.environ["TRAINCTL_OUTPUT_DIR"], f"weights-{world.rank}.txt"), weights)
