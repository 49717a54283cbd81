"""Lightning's Trainer: its world, metrics and steps, and with `checkpoints.auto`, its saves and its resumption."""

from __future__ import annotations

import contextlib
import math
import signal
import sys
from pathlib import Path
from typing import Any

from trainctl.sdk.hooks import link, records
from trainctl.sdk.hooks.launchers import fill_in_lightnings_world
from trainctl.sdk.hooks.patching import version_fault, wrap, wrapped
from trainctl.sdk.hooks.progress import progress
from trainctl.sdk.hooks.session import Session, is_asked_for, step_aside
from trainctl.sdk.hooks.sharing import from_first_rank

NAME = "Lightning"
_OWN_LOSS_STEPS = 50


def install(module: Any) -> None:
    package = module.__name__[: -len(".trainer.trainer")]
    fault = version_fault("Lightning", sys.modules[package].__version__, (2, 2), 3)

    def _fit_impl(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        """This runs in each rank's process, also where Lightning itself starts those."""
        saves = link.settings().auto or is_asked_for(trainer.callbacks)
        if trainer.fast_dev_run or any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks):
            return original(trainer, *args, **kwargs)  # a rehearsal, or the Tuner
        if saves and "Async" in type(trainer.strategy.checkpoint_io).__name__:
            step_aside("trainctl cannot tell when Lightning's AsyncCheckpointIO has finished a save.")
            saves = False
        with (_SavedFit if saves else _Fit)(trainer).patches():
            return original(trainer, *args, **kwargs)

    def unknown_fit(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if link.settings().auto or is_asked_for(trainer.callbacks):
            step_aside(str(fault))
        return original(trainer, *args, **kwargs)

    if fault:
        wrap(module.Trainer, "fit", unknown_fit)
        return
    fill_in_lightnings_world(module.Trainer, "PL_TRAINER_")
    wrap(module._LoggerConnector, "log_metrics", _log_metrics)
    wrap(module._SignalConnector, "teardown", _keep_stack_signal)
    wrap(module._CheckpointConnector, "resume_start", _load_on_every_node)
    wrap(module.Trainer, "_fit_impl", _fit_impl)


def _load_on_every_node(original: Any, connector: Any, path: Any = None, *args: Any, **kwargs: Any) -> None:
    """Only the first node has the save that `test(ckpt_path="best")` means. A folder holds each rank's own shard."""
    trainer = connector.trainer
    if not path or link.settings().nodes == 1 or trainer.world_size == 1 or trainer.state.fn == "fit":
        original(connector, path, *args, **kwargs)
        return
    with from_first_rank(str(path) if Path(path).is_file() else None) as copy:
        original(connector, copy or path, *args, **kwargs)


def _log_metrics(original: Any, connector: Any, metrics: Any, step: int | None = None) -> None:
    """Gives each point the step that Lightning's loggers give it, also if there is no logger."""
    trainer = connector.trainer
    if metrics and trainer.is_global_zero:
        logged_step = metrics.get("step", trainer.fit_loop.epoch_loop._batches_that_stepped) if step is None else step
        epoch = {"epoch": trainer.current_epoch} if step is None and not {"step", "epoch"} & set(metrics) else {}
        progress.log({**metrics, **epoch}, logged_step)
    original(connector, metrics, step)


def _keep_stack_signal(original: Any, connector: Any) -> None:
    """Lightning resets every signal to the handler that Python knows of, and Python does not know faulthandler's."""
    connector._original_handlers.pop(signal.SIGURG, None)
    original(connector)


class _Fit:
    """One call of `fit`. It reports the progress."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._batches = trainer, trainer.fit_loop.epoch_loop
        self._callbacks: list[Any] = []
        self._loss: Any = None

    def patches(self) -> contextlib.ExitStack:
        trainer, patches = self._trainer, contextlib.ExitStack()
        patches.callback(progress.enter, link.OUTSIDE)
        for owner, name, wrapper in (
            (trainer, "_run_stage", self._run_stage),
            (trainer, "save_checkpoint", self._save_checkpoint),
            (trainer.fit_loop, "on_advance_end", self._after_epoch),
            (self._batches, "on_advance_end", self._after_batch),
            (self._batches.automatic_optimization, "run", self._optimize),
            (self._batches.val_loop, "run", self._validate),
            (self._batches.val_loop, "_evaluation_step", self._validation_step),
        ):
            patches.enter_context(wrapped(owner, name, wrapper))
        return patches

    @property
    def _is_training(self) -> bool:
        """A search for the learning rate or the batch size runs the same loops, with other callbacks."""
        return bool(self._callbacks) and all(callback in self._trainer.callbacks for callback in self._callbacks[1:])

    def _run_stage(self, original: Any) -> Any:
        self._callbacks = [None, *self._trainer.callbacks]
        self._begin(self._trainer.global_step)
        return original()

    def _begin(self, step: int) -> None:
        progress.is_muted = False
        progress.begin(step, progress.next_offset(step), self._trainer.local_rank == 0)

    def _optimize(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = original(*args, **kwargs)
        self._loss = outputs.get("loss")
        return outputs

    def _after_batch(self, original: Any, *args: Any) -> None:
        if self._is_training:
            progress.step(self._trainer.global_step)
            self._log_loss_if_the_script_never_does()
        original(*args)

    def _log_loss_if_the_script_never_does(self) -> None:
        trainer, step = self._trainer, self._batches._batches_that_stepped
        is_due = (step + 1) % (trainer.log_every_n_steps or _OWN_LOSS_STEPS) == 0 or step + 1 == trainer.max_steps
        if is_due and self._loss is not None and trainer.is_global_zero and not self._batches._should_accumulate():
            names = (name.lower() for name in trainer.callback_metrics)
            if not any("loss" in name and "val" not in name for name in names):
                progress.log({"loss": self._loss * trainer.accumulate_grad_batches}, step)

    def _after_epoch(self, original: Any) -> None:
        with progress.paused():
            original()

    def _validate(self, original: Any) -> Any:
        with progress.paused():
            return original()

    def _validation_step(self, original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        progress.tick()

    def _save_checkpoint(self, original: Any, *args: Any, **kwargs: Any) -> None:
        with progress.paused():
            original(*args, **kwargs)


class _SavedFit(_Fit):
    """This one also saves at a notice, and resumes. It saves where Lightning's own handling of SIGTERM would stop."""

    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer)
        self._script_handler = signal.getsignal(signal.SIGTERM)
        self._can_interrupt = False

    def patches(self) -> contextlib.ExitStack:
        self._patches = patches = super().patches()
        self._chosen_folders = [getattr(one, "dirpath", None) for one in self._trainer.checkpoint_callbacks]
        patches.enter_context(wrapped(self._trainer._checkpoint_connector, "resume_start", self._load))
        patches.enter_context(wrapped(self._batches, "on_run_start", self._before_batches))
        return patches

    def _load(self, original: Any, requested: Any = None, *args: Any, **kwargs: Any) -> None:
        """Lightning calls this once the ranks are connected, and each ModelCheckpoint has its folder."""
        trainer = self._trainer
        if hasattr(self, "_session"):  # a search for the learning rate goes back to where it began
            original(requested, *args, **kwargs)
            return
        folder = str(next(filter(None, self._chosen_folders), trainer.default_root_dir))
        limits = f"{trainer.max_steps} steps, {trainer.max_epochs} epochs"
        self._session = session = Session(NAME, folder, limits, trainer.local_rank == 0)
        self._patches.callback(session.close)
        self._keep_folders()
        is_usable = session.is_usable(str(requested or ""))
        session.announce()
        if not session.resume_from:
            original(requested if is_usable else None, *args, **kwargs)
            return
        # This run wrote the file itself, and it may hold hyperparameters of any class.
        if args or "weights_only" in kwargs:
            original(str(session.resume_from), weights_only=False)
        else:
            original(str(session.resume_from))
        states = trainer._checkpoint_connector._loaded_checkpoint.get("callbacks", {})
        states.update(_moved(states, session.record.node_folder, link.settings().node_folder))

    def _keep_folders(self) -> None:
        """In a new folder, such as the next `version_N`, a ModelCheckpoint would forget which saves were its best."""
        savers = [one for one in self._trainer.checkpoint_callbacks if getattr(one, "dirpath", None)]
        details = self._session.record.details
        if not self._session.resume_from or len(details.get("folders", ())) != len(savers):
            # Every rank has the first one's path, which only that rank can make relative to its node's folder.
            details["folders"] = self._session.ranks.exchange([records.portable(one.dirpath) for one in savers])[0]
        for saver, folder in zip(savers, details["folders"]):
            if "://" not in str(saver.dirpath):
                saver.dirpath = str(records.located(folder))
                self._session.keep(saver.dirpath)

    def _run_stage(self, original: Any) -> Any:
        def run() -> Any:
            return None if self._session.has_finished else original()

        result = super()._run_stage(run)
        # A later trainer, or what the script does next, may be interrupted. Lightning's last save may be older than
        # its own choice of the best.
        if not self._session.has_finished:
            self._session.save(self._trainer.global_step, self._save, again=True)
        self._session.finish()
        return result

    def _begin(self, step: int) -> None:
        self._session.begin(step)
        self._session.catch_signal(self._script_handler)

    def _before_batches(self, original: Any, *args: Any) -> None:
        """Lightning itself would not come back to an interrupted validation."""
        original(*args)
        if self._is_training and self._session.record.details.pop("owes_validation", False):
            self._batches.restarting = False
            self._batches.on_advance_end(*args)

    def _after_batch(self, original: Any, *args: Any) -> None:
        super()._after_batch(original, *args)
        if self._is_training:
            self._session.poll()
            if not (self._batches._is_training_done or self._batches._should_accumulate() or self._trainer.should_stop):
                self._session.save_if_due(self._trainer.global_step, self._save, again=True)

    def _after_epoch(self, original: Any) -> None:
        super()._after_epoch(original)
        trainer = self._trainer
        is_last = trainer.should_stop or trainer.global_step == trainer.max_steps
        if self._is_training and not is_last:
            self._session.save_if_due(trainer.global_step, self._save, again=True)

    def _validate(self, original: Any) -> Any:
        """The ranks can agree at each batch only if all have as many."""
        trainer = self._trainer
        if self._is_training and not trainer.sanity_checking:
            self._batches.val_loop.setup_data()
            counts = set(self._session.ranks.exchange(sum(trainer.num_val_batches)))
            is_even = self._session.ranks.size == 1 or (len(counts) == 1 and math.inf not in counts)
            self._can_interrupt = is_even and not self._batches._should_accumulate()
        try:
            return super()._validate(original)
        finally:
            self._can_interrupt = False

    def _validation_step(self, original: Any, *args: Any, **kwargs: Any) -> None:
        super()._validation_step(original, *args, **kwargs)
        if self._can_interrupt and self._session.must_interrupt_evaluation():
            self._batches.val_loop.batch_progress.reset_on_run()  # the validation begins again, as its sums are lost
            self._session.record.details["owes_validation"] = True
            self._session.save_if_due(self._trainer.global_step, self._save, again=True)

    def _save(self) -> Path:
        path = self._session.record.own_folder / f"step={self._trainer.global_step}.ckpt"
        type(self._trainer).save_checkpoint(self._trainer, path, weights_only=False)
        return path

    def _save_checkpoint(self, original: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
        super()._save_checkpoint(original, filepath, *args, **kwargs)
        if not self._is_training or self._trainer.interrupted or "://" in str(filepath):
            return
        # Ranks may have different names for it, if that has a metric in it. Only the first one's is written.
        path = records.located(self._session.ranks.exchange(records.portable(filepath))[0])
        if not any(records.located(folder) in path.parents for folder in self._session.record.details["folders"]):
            return
        if args[0] if args else kwargs.get("weights_only"):
            self._session.note_weights(path)
        else:
            self._session.note_save(path, self._trainer.global_step)


def _moved(value: Any, old: str, new: str) -> Any:
    """Changes the paths in the callbacks' states from one node's folder to another's."""
    if isinstance(value, dict):
        return {_moved(key, old, new): _moved(item, old, new) for key, item in value.items()} if old != new else value
    if isinstance(value, str) and value.startswith(f"{old}/"):
        return new + value[len(old) :]
    return value
