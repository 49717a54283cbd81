"""A long log is few objects, and reads the same as a short one, also while it is being packed."""

from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainctl.errors import RecordError
from trainctl.records import codec, keys
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.store import log_packs
from trainctl.store.bucket import Item
from trainctl.store.logs import LogReader
from trainctl.store.run import RunStore


class Memory(dict):
    """`meanwhile` runs after each request of the reader."""

    url, requests = "memory", 0

    def __init__(self):
        self.meanwhile = lambda: None

    def put(self, key, data):
        self[key] = data

    def delete(self, key):
        del self[key]

    def get(self, key):
        return self._answered(super().get(key))

    def get_each(self, keys, workers):
        return list(map(self.get, keys))

    def items(self, folder):
        listed = sorted(key for key in self if key.startswith(f"{folder}/"))
        return self._answered([Item(key, len(self[key]), "", 10**9) for key in listed])

    def _answered(self, answer):
        self.requests += 1
        self.meanwhile()
        return answer


class Writer:
    def __init__(self, run, node):
        self._run, self._node, self.count = run, node, 0
        self._packer = log_packs.LogPacker(run.bucket, run.keys.logs, node)

    def write(self, chunks):
        for _ in range(chunks):
            self.count += 1
            chunk = codec.encode(LogChunk(self._node, (LogLine(self.count, f"line\n{self.count} é", 1),)))
            self._run.bucket.put(keys.chunk(self._run.keys.logs, self._node, self.count), chunk)
            self._packer.add(self.count, chunk)
            self._packer.pack()


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    monkeypatch.setattr("trainctl.store.log_packs.in_parallel", lambda call, items, *_: list(map(call, items)))


def numbers(printed):
    return [int(one.line.at) for one in printed]


def test_five_thousand_chunks_are_few_objects_and_their_tail_takes_few_requests():
    run = RunStore(Memory(), "run")
    Writer(run, "a").write(5000)
    assert len(run.bucket) < 40
    assert (numbers(islice(LogReader(run).newest_first(), 100)), run.bucket.requests < 20) == (
        [*range(5000, 4900, -1)],
        True,
    )
    assert numbers(LogReader(run).new_lines()) == [*range(1, 5001)]
    assert numbers(LogReader(run, text="\n77 é").new_lines()) == [77]
    with pytest.raises(RecordError, match=r"(?i)newer|upgrade"):  # as a release that knows no packs reads it
        codec.decode(LogChunk, run.bucket[keys.chunk(run.keys.logs, "a", 1)], "chunk")


@given(st.integers(1, 300), st.lists(st.integers(0, 40), max_size=12), st.booleans())
def test_a_reader_misses_and_repeats_no_line_while_the_log_is_packed(before, bursts, backwards):
    run = RunStore(Memory(), "run")
    (writer := Writer(run, "a")).write(before)
    run.bucket.meanwhile = lambda: writer.write(bursts.pop() if bursts else 0)
    reader = LogReader(run)
    read = numbers(reader.newest_first())[::-1] if backwards else numbers(reader.new_lines())
    bursts.clear()
    assert read + numbers(reader.new_lines()) == [*range(1, writer.count + 1)]


def test_tail_grep_and_attempt_select_together(user):
    script = 'for n in 1 2 3; do echo "a$TRAINCTL_ATTEMPT n$NODE_RANK [$n]"; done; [ $TRAINCTL_ATTEMPT = 2 ]'
    user.spec(script, setup="echo set up", limits={"retries": 1})
    user.up()
    assert user.logs("--tail", 2) == user.logs()[-2:]
    assert user.logs("--grep", "[2]") == ["a1 n0 [2]", "a2 n0 [2]"]
    assert user.logs("--grep", "n0", "--attempt", 1, "-n", 1) == ["a1 n0 [3]"]
    assert user.logs("--attempt", 0, "--grep", "set") == ["set up"]
    assert user.logs("--tail", 0) == []
    assert user.run("logs", "--follow", "--grep", "n0", "--tail", 1).out.count("n0") == 1
    assert "has had 2 attempts" in user.run("logs", "--attempt", 3, code=2).err
