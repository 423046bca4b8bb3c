"""LM-BFF's search for label words and templates (Gao et al. 2021)."""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, LogitsProcessorList

from transprompt.config import Settings
from transprompt.data.task import Task, rank_in_class
from transprompt.data.template import Prompt, plain_tokens
from transprompt.errors import InputError, first_line
from transprompt.model.network import PromptModel
from transprompt.model.pretrained import quiet
from transprompt.progress import note, track
from transprompt.training.checkpoints import Shelf
from transprompt.training.runner import Runner, Trial
from transprompt.training.setup import Lesson, prepare
from transprompt.training.survey import Survey
from transprompt.training.sweep import measured, measuring_trials
from transprompt.training.wording import choose_prompt

_WORDS_PER_CLASS = 100
_ASSIGNMENTS = 20_000
_TEMPLATE_ROWS, _TEMPLATE_TOKENS, _LEAST_BEAMS = 96, 16, 8
_GAPS = "<extra_id_0> {mask}<extra_id_1>"


def chosen_lesson(runner: Runner, start: PromptModel, task: Task, settings: Settings, shelf: Shelf) -> Lesson:
    """A system that searches trains with each candidate prompt, and keeps the best on held-out rows."""
    if start.system.prompts != "searched" or start.prompts:
        return prepare(start, task, settings)
    lessons = [Lesson.of(prompt, task, start) for prompt in candidate_prompts(task, start, settings)]
    groups = [measuring_trials(Trial(own, settings, shelf.inside(f"prompt-{at}"))) for at, own in enumerate(lessons)]
    qualities = measured(runner, start, groups, "Trying prompts")
    best = lessons[qualities.index(max(qualities))]
    note(f"{task.name}: found {best.prompt.template!r}, with {', '.join(best.prompt.label_words or ())}.")
    return best


def candidate_prompts(task: Task, model: PromptModel, settings: Settings) -> list[Prompt]:
    """In turn, new templates with the usual words, and new words in the usual template."""
    if not model.backbone.has_word_vectors:
        raise InputError(f"{settings.system} needs a masked language model, and {model.model_name!r} is none.")
    usual = choose_prompt(task, model, settings)
    words = label_word_candidates(Survey.of(task, usual, model), model, settings.candidates)
    known = usual.label_words or words[0]
    with_templates = [
        usual.replace(template=template, label_words=known)
        for template in template_candidates(task, known, settings, model.device)
    ]
    both = chain.from_iterable(zip_longest(with_templates, (usual.replace(label_words=own) for own in words)))
    return list(dict.fromkeys(filter(None, both)))[: settings.candidates]


@torch.no_grad()
def label_word_candidates(survey: Survey, model: PromptModel, count: int) -> list[tuple[str, ...]]:
    tokenizer, vocabulary = model.backbone.tokenizer, model.backbone.network.get_output_embeddings()
    logits = survey.states.word_features @ vocabulary.weight.cpu().T
    likelihoods = (logits if vocabulary.bias is None else logits + vocabulary.bias.cpu()).log_softmax(1).numpy()
    words = [word.strip() for word in tokenizer.batch_decode([[token] for token in range(len(tokenizer))])]
    tokens = plain_tokens(tokenizer, [" " + word for word in words])
    whole = [at for at, (word, own) in enumerate(zip(words, tokens, strict=True)) if word.isalpha() and own == [at]]
    assignments = ranked_assignments(likelihoods[:, whole], survey.labels, count)
    return [tuple(words[whole[at]] for at in assignment) for assignment in assignments]


def ranked_assignments(likelihoods: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """A word for each class out of its likeliest, best first: by the untrained accuracy, then by likelihood."""
    by_class = np.stack([likelihoods[labels == label].mean(0) for label in range(labels.max() + 1)])
    likeliest = np.argsort(-by_class, axis=1)[:, :_WORDS_PER_CLASS]
    # There are too many assignments to try them all. The last one is sure to repeat no word.
    picks = np.random.default_rng(0).integers(likeliest.shape[1], size=(len(by_class), _ASSIGNMENTS))
    drawn = np.vstack([np.take_along_axis(likeliest, picks, 1).T, linear_sum_assignment(by_class, maximize=True)[1]])
    distinct = [words for words in np.unique(drawn, axis=0) if len(set(words)) == len(words)]

    def merit(words: np.ndarray) -> tuple[float, float]:
        return (likelihoods[:, words].argmax(1) == labels).mean(), by_class[np.arange(len(words)), words].sum()

    return np.array(sorted(distinct, key=merit, reverse=True)[:count])


def template_candidates(task: Task, words: Sequence[str], settings: Settings, device: torch.device) -> list[str]:
    """T5 fills the gaps on both sides of each row's label word. Best first."""
    try:
        with quiet():
            tokenizer = AutoTokenizer.from_pretrained(settings.template_model, trust_remote_code=False)
            writer = AutoModelForSeq2SeqLM.from_pretrained(settings.template_model, trust_remote_code=False).to(device)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the T5 model {settings.template_model!r}: {first_line(error)}") from error
    ranks = rank_in_class(task.train["label"].to_numpy(), seed=0)
    rows = task.train.take(np.argsort(ranks, kind="stable")[:_TEMPLATE_ROWS]).to_pylist()
    frames = ["{text}" + _GAPS + "{text_pair}"] if task.has_pairs else ["{text}" + _GAPS, _GAPS + "{text}"]
    found: list[tuple[float, str]] = []
    with track("Writing templates", len(frames)) as advance:
        for frame in frames:
            texts = [frame.format(**_shortened(row), mask=words[row["label"]]) for row in rows]
            for score, filling in _common_fillings(writer, tokenizer, texts, max(settings.candidates, _LEAST_BEAMS)):
                if template := filled_frame(frame, filling):
                    found.append((score, template))
            advance(1)
    return list(dict.fromkeys(template for _, template in sorted(found, reverse=True)))


def _shortened(row: dict[str, Any]) -> dict[str, str]:
    return {field: text[:400].replace("<extra_id_", "") for field, text in row.items() if field != "label"}


def _common_fillings(writer: Any, tokenizer: Any, texts: list[str], beams: int) -> list[tuple[float, str]]:
    """One beam search for all the texts: every one of them is given their mean log-probabilities."""

    def averaged(written: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return scores.unflatten(0, (len(texts), beams)).mean(0).repeat(len(texts), 1)

    found = writer.generate(
        **tokenizer(texts, padding=True, return_tensors="pt").to(writer.device),
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=_TEMPLATE_TOKENS,
        eos_token_id=tokenizer.convert_tokens_to_ids("<extra_id_2>"),
        length_penalty=0.0,
        early_stopping=True,
        logits_processor=LogitsProcessorList([averaged]),
        return_dict_in_generate=True,
        output_scores=True,
    )
    return list(
        zip(found.sequences_scores[:beams].tolist(), tokenizer.batch_decode(found.sequences[:beams]), strict=True)
    )


def filled_frame(frame: str, filling: str) -> str | None:
    """None if T5 did not fill both gaps with plain words."""
    gaps = re.search(r"<extra_id_0>([^<>{}]*)<extra_id_1>([^<>{}]*)<extra_id_2>", filling)
    if not gaps:
        return None
    template = frame.replace("<extra_id_0>", f" {gaps[1]}").replace("<extra_id_1>", f" {gaps[2]} ")
    return re.sub(r" ([.,!?:;'])", r"\1", " ".join(template.split()))
