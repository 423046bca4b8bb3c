"""The paper's tables and its Figure 3, from a ledger."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import ttest_rel

from transprompt.report.blocks import Block, Chart, Section, Table, confusion_table
from transprompt.reproduction.ledger import Cell
from transprompt.reproduction.protocols import CURVES
from transprompt.reproduction.published import GROUPS, PUBLISHED, TASKS
from transprompt.systems import SYSTEMS

Row = tuple[str, str, str]
"""A title, a system and a setting."""

_ABLATIONS: list[Row] = [
    ("Without prototype scores", "transprompt", "k16-no-prototypes"),
    ("Without entropy", "transprompt", "k16-no-entropy"),
    ("Without either", "transprompt", "k16-no-debiasing"),
    ("TransPrompt", "transprompt", "k16"),
]
_UNSEEN: list[Row] = [
    *((SYSTEMS[system].title, system, "k16") for system in ("lm-bff-man", "lm-bff-auto", "p-tuning")),
    ("TransPrompt", "transprompt", "k16-unseen"),
]
_KEY = "Accuracy in percent, as a mean over the splits. In brackets is the paper's figure, for RoBERTa-large."


class _Results:
    """The cells of one model."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.cells: dict[tuple[str, str], dict[tuple[str, int], Cell]] = defaultdict(dict)
        for cell in cells:
            self.cells[cell.system, cell.setting][cell.task, cell.split] = cell

    def of(self, system: str, setting: str, task: str) -> list[Cell]:
        return [cell for cell in self.cells[system, setting].values() if cell.task == task]

    def table(self, title: str, rows: Sequence[Row], tasks: Sequence[str] = TASKS, figure: str = "accuracy") -> Table:
        lines = []
        for name, system, setting in rows:
            groups = [self.of(system, setting, task) for task in tasks]
            if not any(groups):
                continue
            ours = [100 * np.mean([getattr(cell, figure) for cell in own]) if own else np.nan for own in groups]
            theirs = PUBLISHED.get((system, setting), ())[: len(tasks)] if figure == "accuracy" else ()
            beside = [f" ({value:.1f})" for value in (*theirs, np.mean(theirs))] if theirs else [""] * (len(tasks) + 1)
            shown = ["" if np.isnan(value) else f"{value:.1f}" for value in (*ours, np.mean(ours))]
            counts = sorted({len(own) for own in groups if own})
            splits = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
            lines.append([name, *(own and own + other for own, other in zip(shown, beside, strict=True)), splits])
        return Table(title, ["", *(task.upper() for task in tasks), "Mean", "Splits"], lines)

    def t_tests(self, title: str, rows: Sequence[Row]) -> Table:
        """TransPrompt against each other row, paired by task and split."""
        ours, lines = self.cells["transprompt", "k16"], []
        for name, system, setting in rows:
            theirs = self.cells[system, setting]
            pairs = np.array([(ours[at].accuracy, theirs[at].accuracy) for at in ours.keys() & theirs.keys()])
            if theirs is not ours and len(pairs) > 1:
                leads = pairs[:, 0] - pairs[:, 1]
                chance = f"{ttest_rel(*pairs.T).pvalue:.2g}" if np.ptp(leads) > 1e-9 else ""
                lines.append([name, f"{100 * leads.mean():+.1f}", chance, str(len(pairs))])
        return Table(title, ["Against", "TransPrompt's lead", "p, two-sided", "Pairs"], lines)

    def figure_3(self) -> Iterator[Chart]:
        settings = [setting for _, setting in self.cells if setting.startswith(CURVES)]
        runs = [list(self.cells["transprompt", setting].values()) for setting in settings]
        runs = sorted(filter(None, runs), key=lambda cells: cells[0].config["learning_rate"])
        if not runs:
            return
        rates = [cells[0].config["learning_rate"] for cells in runs]
        yield Chart.by_epoch("Figure 3a: MMA", "Dev accuracy", {"All three tasks": runs[0][0].curves["mma"]})
        yield Chart.by_epoch("Figure 3b: TMS", "Dev accuracy", {cell.task: cell.curves["tms"] for cell in runs[0]})
        by_rate = {cell.task: [cells[at].accuracy for cells in runs] for at, cell in enumerate(runs[0])}
        yield Chart("Figure 3c: the learning rate", "Learning rate", "Dev accuracy", rates, by_rate, logarithmic=True)

    def blocks(self) -> Iterator[Block]:
        def every_system(setting: str) -> list[Row]:
            return [(system.title, name, setting) for name, system in SYSTEMS.items()]

        yield self.table("Table 2: 16 rows a class", every_system("k16"))
        yield self.table("F1 on the paraphrase tasks", every_system("k16"), GROUPS[2], "f1")
        yield self.t_tests("Paired t-tests", [*every_system("k16"), *_ABLATIONS])
        if any(self.cells[system, setting] for _, system, setting in _ABLATIONS[:-1]):
            yield self.table("Table 3: the two kinds of de-biasing", _ABLATIONS)
        if self.cells["transprompt", "k16-unseen"]:
            yield self.table("Table 4: a task that meta-training never saw", _UNSEEN, GROUPS[0])
        yield self.table("Table 5: the full training files", every_system("full"))
        tuning = [
            (f"{system}, {setting}", system, setting)
            for system, setting in sorted(self.cells)
            if setting.endswith("-tuning")
        ]
        yield self.table("On the tuning rows", tuning)
        yield from self.figure_3()

    def confusions(self) -> Iterator[Table]:
        for task in TASKS:
            if cells := [cell for cell in self.of("transprompt", "k16", task) if cell.confusion]:
                summed = np.sum([cell.confusion for cell in cells], axis=0).tolist()
                yield confusion_table(f"TransPrompt on {task.upper()}, over the splits", cells[0].labels, summed)


def ledger_sections(cells: Sequence[Cell], *, confusions: bool) -> list[Section]:
    """A section for each model."""
    sections = []
    for model in sorted({cell.model for cell in cells}, reverse=True):
        results = _Results([cell for cell in cells if cell.model == model])
        sections.append(Section(model, _KEY, [*results.blocks(), *(results.confusions() if confusions else ())]))
    return sections
