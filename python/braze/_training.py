"""Training a model."""

import itertools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._extension import c
from ._model import Model, Source, load
from ._turns import Turn


def rank() -> int:
    """This process's number in a job that mpirun started, or 0. docs/distributed.md describes such jobs."""
    return c.rank()


def rank_count() -> int:
    """How many processes that job has, or 1."""
    return c.rank_count()


class Trainer:
    """Trains its own copy of a model's weights, which stays on the device. docs/training.md describes the settings.

    model: a path or bytes, loaded with `options` as by `braze.load`; or a `Model`, which does not change.
    """

    __module__ = "braze"

    def __init__(
        self,
        model: Source | Model,
        *,
        loss: str | None = None,
        loss_of: str | None = None,
        class_axis: int | None = None,
        optimizer: str | None = None,
        lr: float | None = None,
        momentum: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        epsilon: float | None = None,
        weight_decay: float | None = None,
        schedule: str | None = None,
        warmup_steps: int | None = None,
        total_steps: int | None = None,
        clip_norm: float | None = None,
        embeddings: str | None = None,
        freeze: str | Sequence[str] = (),
        also_train: str | Sequence[str] = (),
        batch_norm: str | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if isinstance(model, Model) and options:
            raise c.Error(f"the model is loaded already, so {', '.join(options)} cannot be given")
        settings = {
            "loss": loss,
            "loss_of": loss_of,
            "class_axis": class_axis,
            "optimizer": optimizer,
            "lr": lr,
            "momentum": momentum,
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": epsilon,
            "weight_decay": weight_decay,
            "schedule": schedule,
            "warmup_steps": warmup_steps,
            "total_steps": total_steps,
            "clip_norm": clip_norm,
            "embeddings": embeddings,
            "freeze": freeze if isinstance(freeze, str) else ",".join(freeze),
            "also_train": also_train if isinstance(also_train, str) else ",".join(also_train),
            "batch_norm": batch_norm,
            "seed": seed,
        }
        words = [str(word) for setting in settings.items() if setting[1] is not None for word in setting]
        self._model = model if isinstance(model, Model) else load(model, **options)
        self._handle = c.trainer_create(self._model._handle, words)
        self._turn = Turn()
        if not also_train and self.untrained:
            warnings.warn(f"not trained, unless also_train names them: {', '.join(self.untrained)}", stacklevel=2)

    @property
    def untrained(self) -> list[str]:
        """The float tensors that are left as they are, since they are not known to be parameters."""
        with self._turn.lock:
            names = (c.trainer_untrained_name(self._handle, i) for i in itertools.count())
            return list(iter(lambda: next(names), None))

    @property
    def steps(self) -> int:
        """The updates so far, with those of a loaded checkpoint."""
        with self._turn.lock:
            return c.trainer_steps(self._handle)

    def step(self, inputs: Mapping[str, object], labels: object = None) -> float:
        """Updates the weights once, and gives the loss before that. If it is not finite, this only raises."""
        return self._loss(c.trainer_step, inputs, labels)

    def evaluate(self, inputs: Mapping[str, object], labels: object = None) -> float:
        """The loss with no update, no dropout, and batch norm's running statistics."""
        return self._loss(c.trainer_evaluate, inputs, labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the trained model as ONNX, set for inference."""
        self._use_file(c.trainer_save, path)

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes all that a trainer with the same model and settings needs in order to go on."""
        self._use_file(c.trainer_save_checkpoint, path)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        self._use_file(c.trainer_load_checkpoint, path)

    def _loss(
        self, call: Callable[[c.Handle, c.Handle | None], float], inputs: Mapping[str, object], labels: object
    ) -> float:
        streams: set[int] = set()
        value = None if labels is None else self._model._input_value("labels", labels, streams)
        with self._turn.lock, self._model._bind(inputs, streams, self._handle, c.trainer_set_input, c.trainer_follow):
            return call(self._handle, value)

    def _use_file(self, call: Callable[[c.Handle, bytes], None], path: str | os.PathLike[str]) -> None:
        with self._turn.lock:
            call(self._handle, os.fsencode(path))

    def __reduce__(self) -> str:
        raise TypeError("a braze.Trainer cannot be pickled or copied; save a checkpoint")
