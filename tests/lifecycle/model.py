"""Stand-ins for what is around an agent: its bucket, its VM and its job. The agent and its store are the product's."""

import math

from trainctl.agent.protocol.decide import Task
from trainctl.errors import StorageError
from trainctl.records.checkpoints import NodeManifest, SavedFile, blob_name
from trainctl.records.log import FINAL, Reject
from trainctl.records.nodes import Failure, Phase
from trainctl.sdk import contract
from trainctl.store.bucket import Item
from trainctl.store.checkpoints import CheckpointStore, Damaged


class Violation(AssertionError):
    pass


def require(condition, what):
    if not condition:
        raise Violation(what)


class Bucket:
    """One client's view. `before` runs ahead of each request, and may let the world go on or raise."""

    url = "memory"

    def __init__(self, world, before=lambda: None, loses_reply=lambda: False):
        self._world, self._before, self._loses_reply = world, before, loses_reply

    def _folder(self, key):
        self._before()
        folder, _, name = key.rpartition("/")
        return self._world.objects[folder], name

    def get(self, key):
        folder, name = self._folder(key)
        return folder[name][0] if name in folder else None

    def put(self, key, data, only_if_absent=False):
        folder, name = self._folder(key)
        if only_if_absent and name in folder:
            return False
        self._world.on_write(key, data, name in folder)
        folder[name] = (data, Item(key, 0, str(next(self._world.versions)), self._world.now))
        if self._loses_reply():
            raise StorageError("the reply was lost")
        return True

    def create(self, key, data):
        return self.put(key, data, only_if_absent=True)

    def delete(self, key):
        folder, name = self._folder(key)
        folder.pop(name, None)

    def items(self, folder):
        return [item for _, item in self._folder(f"{folder}/")[0].values()]

    def exists(self, key):
        return self.get(key) is not None

    def first(self, folder):
        objects = self._folder(f"{folder}/")[0]
        return objects[min(objects)][1] if objects else None

    def delete_folder(self, folder):
        self._folder(f"{folder}/")[0].clear()


class Process:
    """One rank of one attempt."""

    def __init__(self, node, attempt, rank, step):
        self.node, self.attempt, self.rank, self.step = node, attempt, rank, step
        self.kill_at = self.exit_at = math.inf
        self.signalled = self.finished = self.uploaded = False
        self.code = None
        self.saved = None

    @property
    def alive(self):
        return self.code is None and not self.node.dead

    def exit(self, code):
        if self.code is None:
            self.code = code


class Work:
    """In the place of the agent's `Work`. Each slow thing is a generator, which advances once a second."""

    port, key = 29500, ""
    failure, upload_seconds = None, 5

    def __init__(self, node, run):
        self._node, self._world = node, node.world
        self._store = CheckpointStore(run)
        self._bucket = run.bucket
        self._tasks, self._offering, self._taken, self._offered_step = [], 0, {}, None
        self.phase, self.process, self._flushed = Phase.STAGING, None, False
        self.restoring = self.restored = self.damage = None
        self.folder_step = 0

    def advance(self):
        for task in list(self._tasks):
            if next(task, "over") == "over":
                self._tasks.remove(task)

    def _pause(self, most):
        yield from range(self._world.slow_thing(0, most))

    def _insist(self, function, *arguments):
        while True:
            try:
                return function(*arguments)
            except StorageError:
                yield

    @property
    def task(self):
        if (process := self.process) is None:
            return None
        failed = process.code and not process.signalled
        return Task(
            attempt=process.attempt,
            signalled=process.signalled,
            exited=process.code is not None,
            failure=Failure(self._node.vm, process.rank, process.code, 0, ()) if failed else None,
            flushed=self._flushed,
            step=process.step,
            has_news=process.saved != self._offered_step,
            saved_step=process.saved,
            offering=self._offering,
        )

    def prepare(self):
        def preparing():
            yield from self._pause(6)
            self.phase = Phase.READY

        self._tasks.append(preparing())

    def restore(self, wanted):
        def restoring():
            yield from self._pause(3)
            try:
                manifest = yield from self._insist(self._store.manifest, wanted.manifest)
                if (
                    wanted.manifest in self._world.corrupted and manifest.step != self.folder_step
                ):  # it has its own copy
                    raise Damaged("a flipped byte")
            except Damaged as error:
                self.damage = Reject(0, wanted.manifest, str(error)) if self.restoring == wanted else self.damage
                return
            if self.restoring == wanted:
                self.restored, self.folder_step = wanted, manifest.step or 0

        self.restoring, self.restored, self.damage = wanted, None, None
        self._tasks.append(restoring())

    def launch(self, start, rank):
        self.process = Process(self._node, start.attempt, rank, self.folder_step)
        self._flushed, self._offering, self._taken, self._offered_step = False, 0, {}, None
        self._world.on_launch(start, self.process, self.phase)
        self._tasks.append(self._see_through(self.process))

    def _see_through(self, process):
        while process.code is None:
            yield
        self.folder_step = process.saved or self.folder_step
        if process.saved:
            yield from self._offer(process, FINAL, process.saved)
        yield from self._pause(3)
        yield from self._insist(self._bucket.put, "outputs/x", b"")
        process.uploaded = self._flushed = True

    def offer(self, proposal):
        process = self.process
        self._offering, self._offered_step = proposal.round, process.saved
        self._tasks.append(self._offer(process, proposal.round, process.saved))

    def _offer(self, process, round_number, step):
        def is_overtaken():
            return round_number != FINAL and process.code is not None

        offer = NodeManifest()
        if step:
            name, needs = contract.entry_name(step), self._world.files_of(step)
            own = [path for path in needs if path.endswith((contract.INDEX, "state.pt", f"rank-{process.rank}.pt"))]
            files = self._taken.get(step)
            if not files:
                files = tuple(
                    SavedFile(path, blob_name(process.attempt, round_number, self._world.token()), rank=process.rank)
                    for path in own
                )
                for file in files:
                    yield from self._insist(self._bucket.put, self._store.blob_key(file.blob), b"")
            offer = NodeManifest(files, needs={name: needs})
        yield from self._pause(3)
        if not is_overtaken():
            self._taken = {step: offer.written}
            yield from self._insist(self._store.put_offer, process.attempt, round_number, process.rank, offer)

    def notice(self, grace):
        self.signal(grace)

    def signal(self, grace, patient=False):
        if (process := self.process) and process.code is None:
            process.signalled, process.kill_at = True, min(process.kill_at, self._world.now + grace)
            if self._world.script == "exits 0" or not grace:
                process.exit(0 if grace else 137)

    def in_background(self, function):
        def later():
            yield from self._pause(8)
            function()
            self._world.check_kept()

        self._tasks.append(later())

    def abandon(self):
        self.signal(0)
