"""Flags that several commands share."""

from typing import Annotated

import tyro

from transprompt.config import Columns, Names


class ColumnFlags(Columns):
    text_column: Annotated[Names, tyro.conf.UseAppendAction] = ()
    """The column that holds the text. Repeat it to join several into one text."""
