import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from trainctl.agent.commands.lines import MAX_LINE, LineSplitter, TracebackFinder


def split(pieces):
    splitter = LineSplitter()
    return [line for piece in pieces for line in splitter.feed(piece, 0)] + splitter.rest()


@given(st.lists(st.sampled_from([*"aé😀] \r\n", "\x1b[A"])).map("".join), st.integers(1, 5))
def test_lines_do_not_depend_on_how_the_pipe_cuts_them(text, size):
    data = text.encode()
    assert split(data[at : at + size] for at in range(0, len(data), size)) == split([data])


def test_a_progress_bar_shows_its_latest_drawing_now_and_then():
    splitter = LineSplitter()
    assert splitter.feed(b"\r1%\r2%", 0) == []
    assert splitter.feed(b"\r3%", 6) == ["3%"]


def bars(depth, steps=5):
    """Returns what tqdm writes for loops nested this deep."""
    output = io.StringIO()

    def loop(level):
        for _ in tqdm(range(steps), f"level{level}", file=output, mininterval=0, leave=level == 0):
            if level + 1 < depth:
                loop(level + 1)

    loop(0)
    return output.getvalue().encode()


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_nested_bars_leave_one_line_as_a_single_bar_does(depth):
    data = b"before\n" + bars(depth) + b"after\n"
    lines = split([data])
    assert [line[:12] for line in lines] == ["before", "level0: 100%", "after"]
    assert split(bytes([byte]) for byte in data) == lines


def test_slow_nested_bars_are_each_shown_now_and_then():
    splitter, redraws = LineSplitter(), bars(2, steps=20).split(b"\x1b[A")
    lines = [line for n, piece in enumerate(redraws[:-1]) for line in splitter.feed(piece + b"\x1b[A", n / 10)]
    periods = len(redraws) / 10 / 5
    assert periods / 2 < sum(line.startswith("level1") for line in lines) <= periods
    assert len(lines) <= 2 * periods
    assert all(line.startswith("level") for line in lines)


def test_what_is_printed_among_nested_bars_is_kept():
    output = io.StringIO()
    for outer in tqdm(range(2), file=output, mininterval=0):
        for inner in tqdm(range(2), file=output, mininterval=0, leave=False):
            tqdm.write(f"written {outer} [{inner}]", file=output)
            print(f"printed {outer} [{inner}]", file=output)
    text = "\n".join(split([output.getvalue().encode()]))
    assert all(f"{how} {a} [{b}]" in text for how in ("written", "printed") for a in "01" for b in "01")


def test_a_finished_bar_is_shown_though_nothing_follows_it():
    splitter = LineSplitter()
    assert [line[:12] for line in splitter.feed(bars(1), 0) + splitter.feed(b"", 1)] == ["level0: 100%"]


def test_output_with_no_line_end_is_not_held_for_ever():
    assert LineSplitter().feed(b"x" * (MAX_LINE + 1), 0) == ["x" * (MAX_LINE + 1)]


@given(st.integers(1, 30))
def test_a_secret_is_masked_however_its_line_is_cut_or_delayed(size):
    splitter, data = (
        LineSplitter(["hunter2-é", "{\n  first-line\n}"]),
        "a hunter2-é b hunter2-\\u00e9 {first-line}".encode(),
    )
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    lines = [line for moment, piece in enumerate(pieces) for line in splitter.feed(piece, 10 * moment)]
    assert "".join(lines + splitter.rest()) == "a *** b *** {***}"


def traceback(error, prefix=""):
    return [prefix + line for line in ("Traceback (most recent call last):", '  File "a.py", line 1', "    f()", error)]


def test_the_newest_traceback_gives_its_exception_also_behind_a_ranks_prefix():
    finder = TracebackFinder()
    finder.feed(["ValueError: only a message"])
    assert finder.error is None
    finder.feed([*traceback("KeyError: 1"), *traceback("ValueError: 2", "[rank1]: "), "done"])
    assert finder.error == "ValueError: 2"


def test_a_broken_pipe_is_no_error_and_hides_none():
    finder = TracebackFinder()
    finder.feed(traceback("BrokenPipeError: [Errno 32] Broken pipe"))
    assert (finder.error, finder.saw_broken_pipe) == (None, True)
    finder.feed(traceback("KeyError: 1") + traceback("BrokenPipeError: [Errno 32] Broken pipe"))
    assert finder.error == "KeyError: 1"
