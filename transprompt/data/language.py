"""Whether an English backbone can read a task."""

import numpy as np
import pyarrow as pa

_GROUPS, _ROWS_PER_GROUP, _CHARACTERS = 12, 4, 300
_ENGLISH_SHARE = 0.8


def is_english(rows: pa.Table) -> bool:
    import py3langid

    places = np.unique(np.linspace(0, len(rows) - 1, _GROUPS * _ROWS_PER_GROUP).astype(int))
    texts = [rows["text"][place].as_py() for place in places]
    # One short text says too little about its language.
    groups = [texts[at : at + _ROWS_PER_GROUP] for at in range(0, max(1, len(texts) - 3), _ROWS_PER_GROUP)]
    languages = [py3langid.classify(" ".join(text[:_CHARACTERS] for text in group).lower())[0] for group in groups]
    return languages.count("en") >= _ENGLISH_SHARE * len(languages)
