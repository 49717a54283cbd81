"""Hugging Face's Trainer: its metrics and steps always, and with `checkpoints.auto`, its saves and its resumption."""

from __future__ import annotations

import contextlib
import signal
import sys
from pathlib import Path
from typing import Any

from trainctl.sdk.hooks import link, records
from trainctl.sdk.hooks.patching import arguments_of, replaced, version_fault, wrap, wrapped
from trainctl.sdk.hooks.progress import progress
from trainctl.sdk.hooks.session import Session, is_asked_for, step_aside
from trainctl.sdk.hooks.sharing import from_first_rank

NAME = "the Hugging Face Trainer"
_NEEDED = ("_maybe_log_save_evaluate", "_save_checkpoint", "_get_output_dir", "set_initial_training_values")
_OWN_LOSS_POINTS = 100


def _unknown_version(module: Any) -> str | None:
    fault = version_fault("transformers", sys.modules["transformers"].__version__, (4, 50), 6)
    if not fault and not all(hasattr(module.Trainer, name) for name in _NEEDED):
        return "trainctl does not know this build of transformers."
    return fault


def install(module: Any) -> None:
    def on_log(original: Any, handler: Any, args: Any, state: Any, control: Any, logs: Any, **kwargs: Any) -> Any:
        if state.is_world_process_zero:
            progress.log(logs, state.global_step)
        return original(handler, args, state, control, logs, **kwargs)

    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        saves = link.settings().auto or is_asked_for(trainer.callback_handler.callbacks)
        call = arguments_of(original, trainer, *args, **kwargs)
        obstacle = _unknown_version(module)
        if call.arguments.get("trial") is not None:
            obstacle = "trainctl cannot resume a hyperparameter_search."
        if obstacle:
            if saves:
                step_aside(obstacle)
            return original(trainer, *args, **kwargs)
        training = (_SavedTraining if saves else _Training)(module, trainer)
        return training.run(original, call)

    wrap(module.CallbackHandler, "on_log", on_log)
    wrap(module.Trainer, "train", train)


class _Training:
    """One call of `train`. It reports the progress."""

    def __init__(self, module: Any, trainer: Any) -> None:
        self._module, self._trainer, self._args = module, trainer, trainer.args
        self._is_first_on_node = trainer.is_local_process_zero()
        self._is_epoch_over = False
        self._own_loss = (0, 0.0)
        """This is the step of the last loss that trainctl logged, and the Trainer's sum of losses then."""

    def run(self, original: Any, call: Any) -> Any:
        handler = self._trainer.callback_handler
        with contextlib.ExitStack() as patches:
            patches.callback(progress.enter, link.OUTSIDE)
            patches.enter_context(wrapped(self._trainer, "_maybe_log_save_evaluate", self._after_step_or_epoch))
            patches.enter_context(wrapped(handler, "call_event", self._call_event))
            result = original(*call.args, **call.kwargs)
        self._load_the_best_on_every_node()
        return result

    def _load_the_best_on_every_node(self) -> None:
        """Only the first node has the best save. The others would go on with other weights, and evaluate those."""
        trainer, args = self._trainer, self._args
        is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        if link.settings().nodes == 1 or args.world_size == 1 or is_sharded or not args.load_best_model_at_end:
            return
        with from_first_rank(trainer.state.best_model_checkpoint) as copy:
            if copy:
                with replaced(trainer.state, "best_model_checkpoint", copy):
                    trainer._load_best_model()

    def _call_event(self, original: Any, event: str, *args: Any, **kwargs: Any) -> Any:
        """Runs after all callbacks, and stays out of their list, which the Trainer saves and restores."""
        control = original(event, *args, **kwargs)
        if event == "on_train_begin":
            self._own_loss = (self._trainer.state.global_step, 0.0)
            self._begin(self._trainer.state.global_step)
        elif event in ("on_step_end", "on_epoch_end"):
            self._is_epoch_over = event == "on_epoch_end"
            progress.step(self._trainer.state.global_step)
        elif event == "on_substep_end":
            progress.tick()
        elif event == "on_prediction_step":
            self._during_evaluation()
        return control

    def _begin(self, step: int) -> None:
        progress.is_muted = False
        progress.begin(step, progress.next_offset(step), self._is_first_on_node)

    def _during_evaluation(self) -> None:
        progress.tick()

    def _after_step_or_epoch(self, original: Any, loss_sum: Any, *args: Any, **kwargs: Any) -> None:
        control = self._trainer.control
        self._log_loss_if_the_trainer_never_does(loss_sum)
        with progress.paused() if control.should_evaluate or control.should_save else contextlib.nullcontext():
            original(loss_sum, *args, **kwargs)

    def _log_loss_if_the_trainer_never_does(self, loss_sum: Any) -> None:
        """By default it logs every 500 steps, and a short run ends before that."""
        state, strategy = self._trainer.state, self._args.logging_strategy
        if strategy == "epoch" or (strategy == "steps" and state.logging_steps <= state.max_steps):
            return
        last_step, last_sum = self._own_loss
        if self._trainer.control.should_log:  # it is about to reset its sum
            self._own_loss = (state.global_step, 0.0)
        elif state.is_world_process_zero and state.global_step - last_step >= max(
            1, state.max_steps // _OWN_LOSS_POINTS
        ):
            self._own_loss = (state.global_step, loss_sum.item())
            progress.log({"loss": (self._own_loss[1] - last_sum) / (state.global_step - last_step)}, state.global_step)


class _SavedTraining(_Training):
    """This one also saves at a notice, and resumes."""

    def __init__(self, module: Any, trainer: Any) -> None:
        super().__init__(module, trainer)
        limits = f"{self._args.max_steps} steps, {self._args.num_train_epochs} epochs"
        self._session = Session(NAME, str(self._args.output_dir), limits, self._is_first_on_node)
        self._details = self._session.record.details
        self._is_saving = self._may_evaluate = False

    def run(self, original: Any, call: Any) -> Any:
        session, trainer = self._session, self._trainer
        with contextlib.closing(session), contextlib.ExitStack() as patches:
            session.keep(str(self._args.output_dir))
            call.arguments["resume_from_checkpoint"] = self._starting_point(
                call.arguments.get("resume_from_checkpoint")
            )
            session.announce()
            self._script_handler = signal.getsignal(signal.SIGTERM)
            patches.enter_context(wrapped(trainer, "_save_checkpoint", self._save_checkpoint))
            patches.enter_context(wrapped(trainer, "set_initial_training_values", self._initial_values))
            result = super().run(original, call)
            if session.has_finished:
                result = type(result)(*self._details["result"])
            else:
                self._details["result"] = [result[0], float(result[1]), self._module.denumpify_detensorize(result[2])]
                self._resume_from_the_best_if_the_last_is_deleted()
            session.finish()
            return result

    def _starting_point(self, requested: Any) -> str | None:
        if self._session.resume_from:
            return str(self._session.resume_from)
        if requested is True:  # the Trainer would raise an error if there is none
            exists = Path(self._args.output_dir).is_dir()
            requested = self._module.get_last_checkpoint(self._args.output_dir) if exists else None
        is_usable = self._session.is_usable(str(requested or ""))
        return requested if requested and is_usable else None

    def _initial_values(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """The first is the number of epochs, and the last that of steps. The Trainer would go past its last step."""
        epochs, *others = original(*args, **kwargs)
        session = self._session
        is_over = session.has_finished or (session.resume_from and session.record.step >= others[-1])
        return (0 if is_over else epochs, *others)

    def _begin(self, step: int) -> None:
        self._session.begin(step)
        self._session.catch_signal(self._script_handler)
        if self._session.resume_from:
            self._find_the_best_on_this_node()
        if self._details.pop("owes_evaluation", False) and self._session.resume_from:
            with progress.paused():
                self._trainer._determine_best_metric(self._trainer._evaluate(None, None), None)
            if self._trainer.state.best_global_step == step:
                self._trainer.state.best_model_checkpoint = str(records.located(self._session.record.save or ""))
                self._session.record.is_own = False

    def _find_the_best_on_this_node(self) -> None:
        """The Trainer's state has its whole path, and this node's folder may be elsewhere."""
        if (best := self._details.get("best")) and records.located(best).exists():
            self._trainer.state.best_model_checkpoint = str(records.located(best))

    def _during_evaluation(self) -> None:
        super()._during_evaluation()
        if self._may_evaluate and self._session.must_interrupt_evaluation():
            self._details["owes_evaluation"] = True
            self._session.save_if_due(self._trainer.state.global_step, self._save)

    def _after_step_or_epoch(self, original: Any, *args: Any, **kwargs: Any) -> None:
        session, state = self._session, self._trainer.state
        with replaced(self, "_may_evaluate", True):
            super()._after_step_or_epoch(original, *args, **kwargs)
        if self._trainer.control.should_training_stop:
            if self._is_epoch_over:  # a later trainer, or what the script does next, may be interrupted
                session.save(state.global_step, self._save)
            return
        session.poll()
        # The Trainer would not come back to the evaluation at the end of an epoch whose last step it has saved.
        if self._is_epoch_over or not float(state.epoch).is_integer():
            session.save_if_due(state.global_step, self._save)

    def _save(self) -> Path:
        """Saves into the script's folder, unless the script wants no whole checkpoints there."""
        trainer = self._trainer
        is_apart = self._args.save_strategy == "no" or self._args.save_only_model
        with contextlib.ExitStack() as patches:
            patches.enter_context(replaced(self, "_is_saving", True))
            patches.enter_context(replaced(self._args, "save_only_model", False))
            patches.enter_context(replaced(self._args, "push_to_hub", False))
            patches.enter_context(replaced(self._args, "save_total_limit", None))
            if is_apart:
                folder = str(self._session.record.own_folder)
                patches.enter_context(replaced(trainer, "_get_output_dir", lambda trial: folder))
            trainer._save_checkpoint(trainer.model_wrapped, None)
            return self._newest_save()

    def _newest_save(self) -> Path:
        return Path(self._trainer._get_output_dir(None), f"checkpoint-{self._trainer.state.global_step}")

    def _save_checkpoint(self, original: Any, *args: Any, **kwargs: Any) -> None:
        is_whole, state = not self._args.save_only_model, self._trainer.state
        original(*args, **kwargs)
        self._details["best"] = state.best_model_checkpoint and records.portable(state.best_model_checkpoint)
        if is_whole and not self._is_saving:
            self._session.note_save(self._newest_save(), state.global_step)
        elif not self._is_saving:
            self._session.note_weights(self._newest_save())

    def _resume_from_the_best_if_the_last_is_deleted(self) -> None:
        """With `save_total_limit=1`, the Trainer keeps only the best at its end."""
        record, best = self._session.record, self._trainer.state.best_model_checkpoint
        is_deleted = bool(record.save and best and not records.located(record.save).exists())
        if self._session.ranks.exchange(is_deleted and best)[0]:
            self._session.note_save(self._newest_save().with_name(Path(best or "best").name), record.step)
