import sys

from pydantic import Field

from jobs.applying import ApplyingCommand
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
        from jobs.training import lasting
        from transprompt.data.rows import text_table
        from transprompt.files.columns import texts_of
        from transprompt.files.reading import format_of
        from transprompt.files.writing import write_delimited, write_table
        from transprompt.model.prediction import probabilities, with_predictions
        from transprompt.progress import note

        if self.out:
            format_of(self.out)
        if self.text is None:
            sheet, columns, _ = self.read(labelled=False)
            table, texts = sheet.table, texts_of(sheet, columns)
        elif self.file:
            raise InputError("Give a file or --text, not both.")
        else:
            table = texts = text_table([self.text if self.text_pair is None else (self.text, self.text_pair)])
        reader = self.load()
        found = probabilities(reader, texts)
        table = with_predictions(table, found, reader.model.prompts[0].classes, self.top_k, self.probabilities)
        if self.out:
            write_table(table, lasting(self.out))
            note(f"Wrote {len(table)} row(s) to {lasting(self.out)}")
        else:
            write_delimited(table, sys.stdout)


main = Predict.main

if __name__ == "__main__":
    main()
