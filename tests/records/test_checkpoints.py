"""From the nodes' offers to a manifest."""

import io
import json
import zipfile

import pytest

from trainctl.agent.checkpoints.files import looks_cut_off
from trainctl.records.checkpoints import Manifest, Offer, Rules, SavedFile, merge, superseded

RULES = Rules(nodes=2, ranks=2, keep=2)


def file(path, rank=0, blob="new", **fields):
    return SavedFile(path, blob, rank=rank, **fields)


def merged(previous, offers, final=False):
    found = merge(Manifest(tuple(previous)), offers, RULES, final)
    return found and {one.path: one.blob for one in found.files}


def test_an_entry_waits_for_every_node():
    old, mine = [file("last/0", blob="old"), file("last/1", 1, "old")], Offer((file("last/0"),))
    assert merged(old, {0: mine, 1: Offer(busy=("last",))}) is None
    assert merged(old, {0: mine}) is None, "the node that was lost had a part of it"
    assert merged([], {0: mine}) is None, "it may have had"
    assert merged(old[:1], {0: mine}) == {"last/0": "new"}
    assert merged(old, {0: mine, 1: Offer((file("last/1", 1),))}) == {"last/0": "new", "last/1": "new"}


def test_a_link_waits_for_what_it_points_to():
    old = [file("a", blob="old"), file("latest", blob="", link="a")]
    offer = Offer((file("latest", blob="", link="b"),), busy=("b",))
    assert merged(old, {0: offer, 1: Offer()}) is None


def test_a_folder_that_one_node_has_rotated_away_goes_for_all():
    old = [file("run-a/model", blob="old", size=100, modified_ns=1), file("run-a/rng-1", 1, "old", modified_ns=1)]
    offers = {0: Offer((file("run-b/model", size=100, modified_ns=2),), removed=("run-a",)), 1: Offer((old[1],))}
    assert merged(old, offers) == {"run-b/model": "new"}


@pytest.mark.parametrize(
    ("names", "gone"),
    [
        (["checkpoint-900", "checkpoint-1000", "checkpoint-1100", "config.json"], {"checkpoint-900"}),
        ([f"epoch={n}-loss=0.{9 - n}.ckpt" for n in (1, 2, 3)], {"epoch=1-loss=0.8.ckpt"}),
        (
            [f"step_{step}_rank{rank}.pt" for step in (5, 6, 7) for rank in (0, 1)],
            {"step_5_rank0.pt", "step_5_rank1.pt"},
        ),
        ([f"model-0000{n}-of-00004.safetensors" for n in range(1, 5)], set()),
        (["model.pt", "optimizer.pt", "scheduler.pt", "rng.pt"], set()),
    ],
)
def test_only_a_numbered_series_is_pruned(names, gone):
    assert superseded(names, RULES) == gone


def test_files_that_are_numbered_by_rank_are_not():
    assert superseded([f"ckpt_{rank}.pt" for rank in range(8)], Rules(nodes=1, ranks=8, keep=2)) == set()


def test_formats_that_show_their_end_are_checked_for_it(tmp_path):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writing:
        writing.writestr("data", bytes(100))
    header = json.dumps({"w": {"data_offsets": [0, 16]}, "__metadata__": {}}).encode()
    for name, data in {
        "a.pt": archive.getvalue(),
        "a.safetensors": len(header).to_bytes(8, "little") + header + bytes(16),
    }.items():
        for length in (len(data), len(data) - 10, 20, 0):
            (tmp_path / name).write_bytes(data[:length])
            assert looks_cut_off(tmp_path / name) == (length < len(data))
