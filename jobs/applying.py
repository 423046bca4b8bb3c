"""What `predict` and `eval` share."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import tyro

from jobs.command import Command
from jobs.flags import ColumnFlags
from transprompt.config import Columns, Hardware
from transprompt.errors import InputError

if TYPE_CHECKING:
    from transprompt.data.template import Prompt
    from transprompt.files.sheet import Sheet
    from transprompt.model.inference import Reader


class ApplyingCommand(ColumnFlags, Hardware, Command):
    model: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="MODEL")] = ""
    """A classifier's folder."""
    file: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")] = ""
    """A table of texts."""

    def folder(self) -> str:
        """A run's folder will do if it holds one classifier."""
        from transprompt.model.stored import find_classifier

        if not self.model:
            raise InputError(f"Name a classifier's folder, as in: transprompt {self.name} runs/fit/tickets new.csv")
        return str(find_classifier(self.model))

    def read(self, *, labelled: bool) -> tuple[Iterator[Sheet], Columns, Prompt]:
        """The file's chunks and columns. It looks first for the columns that the model was trained on."""
        from transprompt.data.template import Prompt
        from transprompt.files.columns import describe_columns, find_columns, named
        from transprompt.files.reading import read_chunks
        from transprompt.files.sheet import Sheet
        from transprompt.model.stored import open_manifest, record_of
        from transprompt.progress import note

        manifest = open_manifest(self.folder(), "classifier")
        if not self.file:
            raise InputError("Name a file of texts after the model's folder.")
        prompt, usual, given = (Prompt.of(**manifest["prompts"][0]), record_of(manifest).columns, self.only(Columns))
        chunks = read_chunks(self.file, named(given) + named(usual))
        # A file may be sorted by label, so finding that column takes all of it.
        sheet = Sheet.of_chunks(chunks) if labelled else next(chunks)
        columns = find_columns(sheet, given, labelled=labelled, usual=usual, pairs=prompt.has_pairs)
        if prompt.has_pairs and not columns.pair_column:
            raise InputError(
                f"This model takes pairs. Name the second text's column in {self.file} with --pair-column."
            )
        note(f"{self.file}: {describe_columns(columns)}")
        return chain([sheet], chunks), columns, prompt

    def load(self) -> Reader:
        from transprompt.model.inference import Reader
        from transprompt.model.stored import load_model

        model, record = load_model(self.folder(), "classifier")
        precision = record.settings.precision if self.precision == "auto" else self.precision
        return Reader(model.place(self.replace(precision=precision)), finished=True)
