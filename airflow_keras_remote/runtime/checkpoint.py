"""The Keras callback that makes a fit resume."""

from __future__ import annotations

import collections
import os
import pickle
import signal
import tempfile
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import keras

from airflow_keras_remote.runtime.current import current_job
from airflow_keras_remote.runtime.protocol import FORMAT, STOP_GRACE_SECONDS
from airflow_keras_remote.runtime.stores import open_store

_SUFFIX = ".checkpoint"
_KEPT = 2
_fits: collections.Counter[tuple[str, str]] = collections.Counter()


class Checkpoint(keras.callbacks.Callback):  # type: ignore[misc]
    """
    Make ``model.fit`` resume after a preemption or a retry.

    It saves the weights, the optimizer's state and the history to the job's ``checkpoint_dir``: on a schedule, at the
    end, and when the host is told to stop. An epoch that was cut short begins again, from the saved weights.

    :param every: Seconds or a timedelta between saves, or ``"epoch"``.
    :param name: Of its folder in ``checkpoint_dir``. Fits of one name are numbered in the order of one process's calls.
    """

    def __init__(self, every: float | timedelta | str = 300, name: str = "fit") -> None:
        super().__init__()
        seconds = every.total_seconds() if isinstance(every, timedelta) else every
        if seconds != "epoch" and (isinstance(seconds, str) or not seconds > 0):
            raise ValueError(f"every must be 'epoch', or seconds or a timedelta above zero, not {every!r}.")
        self._seconds = None if isinstance(seconds, str) else seconds
        self._name = name
        self._job = current_job()
        self._told_to_stop = False
        self._earlier_handler: Any = None
        self._epoch = 0

    def on_train_begin(self, logs: Any = None) -> None:
        # By pod too, so that a test can play several attempts in one process.
        fit = (_writer()["pod"], self._name)
        _fits[fit] += 1
        self._store = open_store(self._job.checkpoint_dir).at(f"{self._name}-{_fits[fit]}")
        self._first_rate = float(self.model.optimizer.learning_rate)
        self._outdated: list[str] = []
        self._saved_at = time.monotonic()
        if not self.model.built:
            raise ValueError("Checkpoint needs a built model. Give it an Input, or call model.build() before fit().")
        if not self.model.optimizer.built:
            self.model.optimizer.build(self.model.trainable_variables)
        for variable in self._variables():
            if not (getattr(variable.value, "is_fully_addressable", True) or variable.value.is_fully_replicated):
                raise ValueError(f"{variable.path} is sharded across hosts, so no one host can save it. Use Orbax.")
        if (saved := self._saved()) and not self._restore(saved[-1]):
            self._outdated = saved
        if threading.current_thread() is threading.main_thread():
            self._earlier_handler = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_told_to_stop", True))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._stop_if_told()
        if self._job.host == 0 and self._seconds and time.monotonic() > self._saved_at + self._seconds:
            self._save()

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._stop_if_told()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1
        if self._job.host == 0 and self._seconds is None:
            # Keras adds this epoch to the history only after us.
            self._save(logs)

    def on_train_end(self, logs: Any = None) -> None:
        # History is always the last callback. Those before it, such as EarlyStopping, may still change the weights.
        self.model.history.on_train_end = self._finish

    def _finish(self, logs: Any = None) -> None:
        del self.model.history.on_train_end
        if self._job.host == 0:
            self._save(finished=True)
        # A later fit() of this model starts from its own beginning.
        self.model._initial_epoch = None
        if self._earlier_handler is not None:
            signal.signal(signal.SIGTERM, self._earlier_handler)
        self._stop_if_told()

    def _stop_if_told(self) -> None:
        """Whichever host hears first saves, since it may be the only one to hear before the group breaks."""
        if not self._told_to_stop:
            return
        key = self._key()
        if self._store.create(f"{key}.attempt-{self._job.attempt}.claim", b"1"):
            self._save()
        # JAX would end the host that is saving as soon as it missed this one.
        deadline = time.monotonic() + STOP_GRACE_SECONDS
        while not self._store.exists(key) and time.monotonic() < deadline:
            time.sleep(self._store.poll_seconds)
        raise SystemExit(128 + signal.SIGTERM)

    def _variables(self) -> list[Any]:
        model = self.model
        return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]

    def _step(self) -> int:
        return int(self.model.optimizer.iterations.numpy())

    def _key(self) -> str:
        return f"epoch-{self._epoch:06d}-step-{self._step():012d}{_SUFFIX}"

    def _saved(self) -> list[str]:
        return [key for key in self._store.keys() if key.endswith(_SUFFIX)]  # noqa: SIM118

    def _save(self, newest_logs: dict[str, Any] | None = None, finished: bool = False) -> None:
        key, variables = self._key(), self._variables()
        history = {name: list(values) for name, values in self.model.history.history.items()}
        for name, value in (newest_logs or {}).items():
            history.setdefault(name, []).append(value)
        header = {"format": FORMAT, "epoch": self._epoch, "history": history, "shapes": _shapes(variables)}
        header.update(_writer(), finished=finished, first_rate=self._first_rate)
        with tempfile.NamedTemporaryFile() as file:
            pickle.dump(header, file, pickle.HIGHEST_PROTOCOL)
            # One by one, so that saving needs memory only for the largest.
            for variable in variables:
                pickle.dump(keras.ops.convert_to_numpy(variable.value), file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            while self._outdated:
                self._store.delete(self._outdated.pop(0))
            self._store.upload(key, Path(file.name))
        for older in self._saved()[:-_KEPT]:
            self._store.delete(older)
        self._saved_at = time.monotonic()
        if self._told_to_stop:
            print(f"Told to stop, so saved step {self._step()}.")

    def _restore(self, key: str) -> bool:
        variables = self._variables()
        with tempfile.NamedTemporaryFile() as file:
            self._store.download(key, Path(file.name))
            header = pickle.load(file)
            if header["format"] > FORMAT or header["shapes"] != _shapes(variables):
                raise ValueError(
                    f"{self._store.uri(key)} is of another model or optimizer, or from a newer airflow-keras-remote. "
                    "Delete it, or use another checkpoint_dir."
                )
            if header["pod"] == _writer()["pod"]:
                raise ValueError(f"{self._store.uri(key)} is another fit's. Give each process a Checkpoint(name=...).")
            over = header["finished"] and header["round"] == _writer()["round"]
            if header["finished"] and not over and header["epoch"] >= self.params["epochs"]:
                print(f"{self._store.uri(key)} is of an earlier run that finished, so this one starts from zero.")
                return False
            for variable in variables:
                variable.assign(pickle.load(file))
        self.model.history.history.update(header["history"])
        self._epoch = header["epoch"]
        # As Keras's own BackupAndRestore does it. A fit that stopped early is not to go on.
        self.model._initial_epoch = self.params["epochs"] if over else self._epoch
        print(f"Resuming from step {self._step()}, with {self._epoch} epochs done.")
        if header["first_rate"] != self._first_rate and isinstance(self.model.optimizer.learning_rate, keras.Variable):
            print(
                f"The code's learning rate has changed from {header['first_rate']:g}, so {self._first_rate:g} is used."
            )
            self.model.optimizer.learning_rate = self._first_rate
        return True


def _writer() -> dict[str, str]:
    return {"round": os.environ["KERAS_REMOTE_ROUND"], "pod": os.environ["KERAS_REMOTE_POD_UID"]}


def _shapes(variables: list[Any]) -> list[tuple[int, ...]]:
    return [tuple(variable.shape) for variable in variables]
