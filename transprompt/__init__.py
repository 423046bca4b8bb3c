"""Accurate small text classifiers from a few labelled texts per class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from transprompt.errors import InputError

if TYPE_CHECKING:
    from transprompt.classifier import Classifier
    from transprompt.data.task import Task
    from transprompt.meta_learner import MetaLearner

__all__ = ["Classifier", "InputError", "MetaLearner", "Task"]

# Imported on first use: torch takes seconds to load, and `--help` does not need it.
_HOMES = {"Classifier": "classifier", "MetaLearner": "meta_learner", "Task": "data.task"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'transprompt' has no attribute {name!r}")
    return getattr(import_module(f"transprompt.{_HOMES[name]}"), name)
