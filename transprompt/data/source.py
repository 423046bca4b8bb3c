"""What every way of reading a task hands over."""

from dataclasses import dataclass, field

from transprompt.config import Columns, Wording
from transprompt.data.rows import LabelledRows


@dataclass(frozen=True)
class Source:
    name: str
    splits: dict[str, LabelledRows]
    columns: Columns = field(default_factory=Columns)
    wording: Wording = field(default_factory=Wording)
    already_sampled: bool = False
