"""Accurate small text classifiers from a few labelled texts per class."""

import sys
from importlib import import_module

from transprompt.errors import suggestion

COMMANDS = {
    "fit": "Train a meta-learner across tasks, then a classifier for each",
    "mma": "Train the meta-learner alone",
    "tms": "Adapt a meta-learner to tasks, seen or unseen",
    "sweep": "Adapt under Ray Tune, and keep each task's best model",
    "predict": "Label a file or a text",
    "eval": "Measure a classifier on a labelled file",
    "scores": "List training rows from least to most typical, to find wrong labels",
    "report": "Write an HTML page about a run or a reproduction",
    "reproduce": "Run the paper's experiments",
}


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in COMMANDS:
        import_module(f"jobs.{command}").main(rest)
    elif command in ("-h", "--help"):
        print(f"usage: transprompt COMMAND [--help]\n\n{__doc__}\n")
        for name, purpose in COMMANDS.items():
            print(f"  {name:11}{purpose}")
    elif command == "--version":
        print(import_module("importlib.metadata").version("transprompt"))
    else:
        sys.exit(f"error: Unknown command {command!r}.{suggestion(command, COMMANDS)} See transprompt --help.")
