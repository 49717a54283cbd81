"""Loads a downloaded model, and checks it against what training reported."""

import argparse
import json
import sys
from pathlib import Path

import torch
from digits import accuracy, load_data, make_network

GOAL = 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what 'trainctl download' wrote")
    folder = parser.parse_args().folder

    network = make_network()
    network.load_state_dict(torch.load(folder / "model.pt", map_location="cpu"))
    score, reported = (accuracy(network, load_data()[1]), json.loads((folder / "metrics.json").read_text())["accuracy"])
    print(f"held-out accuracy of the downloaded model: {score:.4f}")
    if score != reported or score < GOAL:
        sys.exit(f"Expected the reported {reported:.4f}, and at least {GOAL}.")


if __name__ == "__main__":
    main()
