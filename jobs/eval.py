import json
from typing import Annotated, Any

import tyro

from jobs.applying import ApplyingCommand


class Eval(ApplyingCommand):
    """Measure a classifier on a labelled file."""

    name = "eval"

    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print one JSON object."""

    def run(self) -> None:
        from transprompt.files.columns import rows_of
        from transprompt.model.prediction import evaluate

        [sheet], columns, prompt = self.read(labelled=True)
        rows = rows_of(sheet, columns).without_blank_labels().table(prompt.classes)
        figures = evaluate(self.load(), rows)
        print(json.dumps(figures, ensure_ascii=False) if self.as_json else _described(figures))


def _described(figures: dict[str, Any]) -> str:
    from transprompt.metrics import LARGEST_MATRIX, commonest_mistakes

    labels = [str(entry["label"]) for entry in figures["classes"]]
    width = max(map(len, [*labels, "class"]))
    lines = ["accuracy {accuracy:.1%}, macro-F1 {macro_f1:.1%}, {rows} rows\n".format(**figures)]
    lines.append(f"{'class':{width}}  precision  recall      F1    rows")
    for label, entry in zip(labels, figures["classes"], strict=True):
        lines.append(f"{label:{width}}" + "  {precision:9.1%}  {recall:6.1%}  {f1:6.1%}  {rows:6}".format(**entry))
    confusion = dict(zip(labels, figures["confusion"], strict=True))
    if len(labels) <= LARGEST_MATRIX:
        lines.append("\nconfusion: a row per true class, a column per predicted one")
        for name, cells in [("", labels), *confusion.items()]:
            columns = (f"{cell:>{max(len(label), 6)}}" for cell, label in zip(cells, labels, strict=True))
            lines.append("  ".join([f"{name:{width}}", *columns]))
    else:
        lines.append("\nconfusion: the commonest mistakes")
        for count, truth, guess in commonest_mistakes(labels, figures["confusion"]):
            lines.append(f"{count:6}  {truth} taken for {guess}")
    return "\n".join(lines)


main = Eval.main

if __name__ == "__main__":
    main()
