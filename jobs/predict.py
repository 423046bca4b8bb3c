from typing import Any

from pydantic import Field

from jobs.applying import ApplyingCommand
from transprompt.config import Columns
from transprompt.errors import InputError


class Predict(ApplyingCommand):
    """Label each row of a file. The output has the file's columns, `prediction` and `confidence`."""

    name = "predict"

    text: str | None = None
    """One text to label, in place of a file."""
    text_pair: str | None = None
    """The second text, for a model of pairs."""
    out: str | None = None
    """A file to write, in the format of its extension. The default is CSV on standard output."""
    top_k: int = Field(1, ge=1)
    """Give this many of the likeliest labels."""
    probabilities: bool = False
    """Add a column for each class's probability."""

    def run(self) -> None:
        from jobs.training import deliver
        from transprompt.data.rows import text_table
        from transprompt.data.spool import Spool
        from transprompt.files.columns import texts_of
        from transprompt.files.reading import format_of
        from transprompt.files.sheet import Sheet
        from transprompt.model.prediction import with_predictions

        if self.out:
            format_of(self.out)
        if self.text is None:
            chunks, columns, _ = self.read(labelled=False)
            # The whole file is read first, so that a fault in it stops the command before any output.
            spool = Spool(chunk.table for chunk in chunks)
        elif self.file:
            raise InputError("Give a file or --text, not both.")
        else:
            spool = Spool([text_table([self.text if self.text_pair is None else (self.text, self.text_pair)])])
            columns = Columns(text_column=("text",), pair_column=None if self.text_pair is None else "text_pair")

        def texts(table: Any) -> Any:
            return texts_of(Sheet(self.file, table, ()), columns)

        deliver(with_predictions(self.load(), spool, texts, self.top_k, self.probabilities), self.out)


main = Predict.main

if __name__ == "__main__":
    main()
