from typing import Annotated

import tyro

from jobs.command import Command
from jobs.training import lasting
from transprompt.errors import InputError


class Report(Command):
    """Write one HTML file, which works offline, about a run or a reproduction."""

    name = "report"

    source: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")] = ""
    """The folder of a run or a reproduction, or a ledger."""
    out: str | None = None
    """An .html file, or an .md file for the tables alone. The default is RUN/report.html."""

    def run(self) -> None:
        from transprompt import storage
        from transprompt.report.formats import as_html, as_markdown
        from transprompt.report.sources import read_report

        if not self.source:
            raise InputError("Name a run's folder, as in: transprompt report runs/fit")
        beside = f"{self.source.removesuffix('.jsonl')}.html" if self.source.endswith(".jsonl") else None
        out = storage.absolute(lasting(self.out) if self.out else beside or f"{self.source}/report.html")
        suffix = out.rpartition(".")[2].lower()
        if suffix not in ("html", "htm", "md"):
            raise InputError(f"A report is an .html or an .md file, and {self.out} is neither.")
        text = (as_markdown if suffix == "md" else as_html)(*read_report(self.source, brief=suffix == "md"))
        storage.write_whole(out, text.encode())
        print(f"Report: {out}")


main = Report.main

if __name__ == "__main__":
    main()
