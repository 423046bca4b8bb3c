"""The sections of a report, from a run's folder or from a reproduction's."""

from collections.abc import Iterator
from typing import Any

from transprompt import storage
from transprompt.errors import InputError
from transprompt.files.reading import read_sheet
from transprompt.metrics import METRICS, held_out_split
from transprompt.report.blocks import Block, Chart, Section, Table, confusion_table
from transprompt.reproduction.ledger import LEDGER, SCORES, read_ledger
from transprompt.reproduction.tables import ledger_sections

_ROWS_OF_SPLIT = {"test": "test rows", "cv": "cross-validated", "dev": "dev rows, which also chose the epoch"}
_EXTREMES = 2


def read_report(source: str, *, brief: bool = False) -> tuple[str, list[Section]]:
    """A title and sections. `brief` leaves out a reproduction's details."""
    root = storage.absolute(source)
    ledger = root if root.endswith(".jsonl") else f"{root}/{LEDGER}"
    if storage.exists(ledger):
        return reproduction_report(ledger, None if brief else root)
    folders = [name for name in storage.children(root) if storage.exists(f"{root}/{name}/{storage.MANIFEST}")]
    if not folders:
        raise InputError(f"{source} holds no run and no ledger. Give the --out of fit, mma, tms, sweep or reproduce.")
    manifests = {name: storage.read_manifest(f"{root}/{name}") or {} for name in folders}
    metrics = storage.read_json(f"{root}/{METRICS}") or {}
    metas = [_meta_section(own) for own in manifests.values() if own.get("kind") == "meta-learner"]
    tasks = {name: own for name, own in manifests.items() if own.get("kind") == "classifier"}
    sections = [
        Section(name, _lead(own), [*_training(own), *_errors(metrics.get(name, {}))]) for name, own in tasks.items()
    ]
    summary = [_summary({name: metrics[name] for name in tasks if name in metrics})] if tasks else []
    return f"TransPrompt: {root.rpartition('/')[2]}", [*summary, *metas, *sections]


def reproduction_report(ledger: str, folder: str | None) -> tuple[str, list[Section]]:
    """With no `folder`, it has the ledger's tables and figures alone."""
    sections = ledger_sections(read_ledger(ledger), confusions=bool(folder))
    return "The paper, reproduced", [*sections, *(_table_6(folder) if folder else ())]


def _summary(metrics: dict[str, Any]) -> Section:
    rows = []
    for task, entry in metrics.items():
        split = held_out_split(entry)
        found = entry[split] if split else {}
        figures = [f"{100 * found[key]:.1f}" if key in found else "" for key in ("accuracy", "macro_f1")]
        where = _ROWS_OF_SPLIT[split] if split else "nothing: add a test file, or --cv"
        rows.append([task, where, *figures, str(found.get("rows", "")), str(entry["train_rows"])])
    header = ["Task", "Measured on", "Accuracy", "Macro-F1", "Rows", "Training rows"]
    return Section(
        "Summary", "No figure is measured on rows that trained the model.", [Table("Tasks", header, rows, 2)]
    )


def _lead(manifest: dict[str, Any]) -> str:
    [prompt] = manifest["prompts"]
    words = f", label words {', '.join(prompt['label_words'])}" if prompt["label_words"] else ""
    return f"{manifest.get('system', 'transprompt')} on {manifest['model_name']}. Template {prompt['template']}{words}"


def _meta_section(manifest: dict[str, Any]) -> Section:
    blocks = list(_training(manifest))
    if counts := manifest.get("curves", {}).get("scores"):
        middles = [(at + 0.5) / len(counts[0]) for at in range(len(counts[0]))]
        lines = {f"After epoch {epoch}": counts[epoch - 1] for epoch in (1, len(counts))}
        blocks.append(Chart("The distribution of s(x)", "s(x)", "Rows", middles, lines, stepped=True))
    return Section("The meta-learner", f"Trained on {', '.join(own['task'] for own in manifest['prompts'])}.", blocks)


def _training(manifest: dict[str, Any]) -> Iterator[Block]:
    for name, title in (("loss", "Training loss"), ("dev_accuracy", "Dev accuracy")):
        if curve := manifest.get("curves", {}).get(name):
            yield Chart.by_epoch(title, title, {title: curve})
    rows = [
        [
            f"{trial['learning_rate']:g}"
            + " (chosen)" * (trial["learning_rate"] == manifest["settings"]["learning_rate"]),
            f"{100 * trial['accuracy']:.1f}",
            f"{trial['log_likelihood']:.3f}",
        ]
        for trial in manifest["results"].get("sweep", ())
    ]
    yield Table("The sweep, on held-out rows", ["Learning rate", "Accuracy", "Log-likelihood"], rows)


def _errors(entry: dict[str, Any]) -> Iterator[Table]:
    if split := next((split for split in ("test", "dev") if split in entry), None):
        labels = [str(own["label"]) for own in entry[split]["classes"]]
        yield confusion_table(f"Confusion on the {split} rows", labels, entry[split]["confusion"])
        rows = [
            [" ‖ ".join(own["texts"]), str(own["label"]), str(own["prediction"]), f"{own['confidence']:.2f}"]
            for own in entry[split].get("worst_mistakes", ())
        ]
        yield Table("The most confident mistakes", ["Text", "True", "Predicted", "Confidence"], rows, 3)


def _table_6(root: str) -> Iterator[Section]:
    if not storage.exists(f"{root}/{SCORES}"):
        return
    scored, rows = read_sheet(f"{root}/{SCORES}", ()).table.to_pylist(), []
    for task in sorted({row["task"] for row in scored}):
        own = [row for row in scored if row["task"] == task][::-1]
        extremes = own[:_EXTREMES] + own[-_EXTREMES:]
        rows += [[task, row["text"], str(row["label"]), f"{float(row['score']):.2f}"] for row in extremes]
    table = Table("Table 6", ["Task", "Text", "Label", "s(x)"], rows, 3)
    yield Section("Typical and untypical rows", "Each task's highest and lowest prototype scores.", [table])
