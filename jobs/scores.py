from typing import Annotated

import tyro

from jobs.training import ReadingCommand, deliver
from transprompt.config import Settings
from transprompt.errors import InputError


class Scores(ReadingCommand):
    """List each training row with its prototype score, lowest first. Wrong labels come to the top."""

    name = "scores"

    tasks: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="TASK...")] = ()
    """One task, or several related ones."""
    out: str | None = None
    """A file to write, in the format of its extension. The default is CSV on standard output."""

    def run(self) -> None:
        from transprompt.files.reading import format_of
        from transprompt.typicality import scored_rows

        if self.system != "transprompt":
            raise InputError("Only transprompt has prototype scores. Leave out --system.")
        if self.out:
            format_of(self.out)
        deliver(scored_rows(self.read_tasks(self.tasks), self.only(Settings)), self.out)


main = Scores.main

if __name__ == "__main__":
    main()
