"""What people call their columns."""

import re

PLAIN_TEXT_NAMES = {"text", "texts", "sentence"}
TEXT_NAMES = PLAIN_TEXT_NAMES | {
    *("abstract", "answer", "body", "comment", "comments", "complaint", "content", "description", "document"),
    *("feedback", "headline", "input", "message", "phrase", "post", "query", "question", "request"),
    *("response", "review", "subject", "summary", "title", "tweet", "utterance"),
}
PLAIN_LABEL_NAMES = {"label", "labels", "goldlabel", "class", "target", "y"}
LABEL_NAMES = PLAIN_LABEL_NAMES | {
    *("category", "classification", "department", "emotion", "intent", "isduplicate", "polarity", "queue"),
    *("rating", "sentiment", "stars", "tag", "topic", "type"),
}
PAIR_NAMES = [("text", "textpair"), ("premise", "hypothesis")] + [
    (stem + first, stem + second)
    for stem in ("text", "sentence", "question", "sent", "s", "q")
    for first, second in ("12", "ab")
]
USUAL_NAMES = TEXT_NAMES | LABEL_NAMES | {name for pair in PAIR_NAMES for name in pair} | {"id"}


def name_key(name: object) -> str:
    """Equal for "Text pair", "text_pair" and "TEXT-PAIR"."""
    return re.sub(r"[\W_]+", "", str(name).casefold()) or str(name).strip()
