"""The product and its peers. Each function loads a system, and returns the work to time.

The work returns how many rows it handled.
"""

from __future__ import annotations

import math
import resource
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from io import StringIO
from itertools import count, islice

import numpy as np
import torch
from torch.nn import functional
from transformers import AutoModelForMaskedLM, AutoTokenizer, pipeline

from benchmarks.speed.workloads import BATCH_SIZE, MAX_LENGTH, Kind, Workload, workload
from transprompt import Classifier
from transprompt.config import Settings
from transprompt.hardware import choose_device, uses_bf16
from transprompt.model.pretrained import quiet
from transprompt.training.prototypes import score_in_process
from transprompt.training.setup import add_tasks, blank_model, prepare
from transprompt.training.stages import specialise

Work = Callable[[], int]


@dataclass(frozen=True)
class Setup:
    model: str
    setfit_model: str
    device_name: str
    steps: int

    @property
    def device(self) -> torch.device:
        return choose_device(self.device_name)

    @property
    def bf16(self) -> bool:
        return uses_bf16("auto", self.device)

    @property
    def settings(self) -> Settings:
        return Settings(model=self.model, device=self.device_name)

    @property
    def prediction_batch(self) -> int:
        return 32 if self.device.type == "cpu" else 512


class _EnoughSteps(Exception):
    pass


def train_transprompt(data: Workload, setup: Setup) -> Work:
    settings = setup.settings.replace(epochs=math.ceil(setup.steps * BATCH_SIZE / len(data.rows)))
    start = blank_model(setup.model, settings)
    lesson = prepare(start, data.task(), settings)
    start.add_task(lesson.prompt, start.new_encoder())  # like the peers, each round trains on from the last
    start.heads[0].start_from_words(start.backbone, data.words)

    def work() -> int:
        steps = count(1)

        def advance(amount: int) -> None:
            if next(steps) == setup.steps:
                raise _EnoughSteps

        with suppress(_EnoughSteps):
            specialise(start, lesson, settings, advance)
        return setup.steps * BATCH_SIZE

    return work


def train_stock(data: Workload, setup: Setup, *, tuned: bool = True) -> Work:
    """Tuned: padded to the batch's longest, bf16 where native, fused AdamW, frozen word embeddings, and the head
    at the mask for the label words only. Else the authors' recipe: padded to 128, fp32, logits everywhere."""
    tokenizer = AutoTokenizer.from_pretrained(setup.model)
    model = AutoModelForMaskedLM.from_pretrained(setup.model, dtype=torch.float32).to(setup.device).train()
    model.get_input_embeddings().requires_grad_(not tuned)
    encoded = tokenizer(data.prompted(tokenizer.mask_token))["input_ids"]
    words, labels = _word_ids(tokenizer, data).to(setup.device), torch.tensor(data.labels)
    # The authors' recipe is slow enough for a fifth of the steps to tell.
    steps = setup.steps if tuned else math.ceil(setup.steps / 5)

    def work() -> int:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, lr=2e-5, fused=tuned or None)
        random = np.random.default_rng(0)
        epochs = (random.permutation(len(encoded)).reshape(-1, BATCH_SIZE) for _ in count())
        for rows in islice((rows for epoch in epochs for rows in epoch), steps):
            ids, attention, at_mask = _padded([encoded[row] for row in rows], tokenizer, setup, 0 if tuned else 128)
            if tuned:
                with torch.autocast(setup.device.type, torch.bfloat16, enabled=setup.bf16):
                    logits = _logits_at_mask(model, ids, attention, at_mask, words)
            else:
                logits = model(ids, attention).logits[at_mask][:, words]
            functional.cross_entropy(logits.float(), labels[rows].to(setup.device, non_blocking=True)).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return steps * BATCH_SIZE

    return work


def train_authors(data: Workload, setup: Setup) -> Work:
    return train_stock(data, setup, tuned=False)


def predict_transprompt(data: Workload, setup: Setup, precision: str = "auto") -> Work:
    few = Workload(data.rows[:6], data.labels[:6], data.words)
    classifier = Classifier(setup.model, device=setup.device_name, precision=precision, epochs=0).fit(few.task())
    classifier.predict(few.rows[:1])  # converts the weights, as the peers do when they load
    return lambda: len(classifier.predict_proba(data.rows))


def predict_as_scored(data: Workload, setup: Setup) -> Work:
    """In the precision of the s(x) pass, which is never int8."""
    return predict_transprompt(data, setup, "bf16" if setup.bf16 else "fp32")


def score_transprompt(data: Workload, setup: Setup) -> Work:
    model = blank_model(setup.model, setup.settings)
    examples = add_tasks(model, [prepare(model, data.task(), setup.settings)], setup.settings)
    return lambda: len(score_in_process(model, examples, setup.settings))


def predict_stock(data: Workload, setup: Setup) -> Work:
    """Batches sorted by length, bf16 weights where native, and the head at the mask for the label words only."""
    tokenizer, dtype = AutoTokenizer.from_pretrained(setup.model), torch.bfloat16 if setup.bf16 else torch.float32
    model = AutoModelForMaskedLM.from_pretrained(setup.model, dtype=dtype).to(setup.device)
    words = _word_ids(tokenizer, data).to(setup.device)

    @torch.inference_mode()
    def work() -> int:
        encoded = tokenizer(data.prompted(tokenizer.mask_token), return_attention_mask=False)["input_ids"]
        order = torch.tensor(list(map(len, encoded))).argsort()
        logits = [
            _logits_at_mask(model, *_padded([encoded[row] for row in rows.tolist()], tokenizer, setup), words)
            for rows in order.split(setup.prediction_batch)
        ]
        return len(torch.cat(logits).float().softmax(1).cpu()[order.argsort()])

    return work


def predict_pipeline(data: Workload, setup: Setup) -> Work:
    with quiet():
        classify = pipeline(
            "text-classification", setup.model, device=setup.device, batch_size=setup.prediction_batch // 4
        )
    return lambda: len(classify(data.joined, truncation=True, max_length=MAX_LENGTH))


def predict_setfit(data: Workload, setup: Setup) -> Work:
    from setfit import SetFitModel

    model = SetFitModel.from_pretrained(setup.setfit_model, device=str(setup.device))
    model.model_head.fit(model.encode(data.joined[:6]), data.labels[:6])
    return lambda: len(model.predict_proba(data.joined))


def peak_bytes(load: Callable[[Workload, Setup], Work], kind: Kind, size: int, setup: Setup) -> int:
    """For a fresh process: the most that it held on the GPU or, with none, in memory."""
    with redirect_stderr(StringIO()):
        load(workload(kind, size), setup)()
    if setup.device.type == "cuda":
        return torch.cuda.max_memory_reserved(setup.device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _word_ids(tokenizer, data: Workload) -> torch.Tensor:
    return torch.tensor([tokenizer.encode(" " + word, add_special_tokens=False)[0] for word in data.words])


def _padded(rows: list[list[int]], tokenizer, setup: Setup, least: int = 0):
    ids = np.full((len(rows), max(least, *map(len, rows))), tokenizer.pad_token_id)
    for line, row in zip(ids, rows, strict=True):
        line[: len(row)] = row
    parts = (ids, ids != tokenizer.pad_token_id, *np.nonzero(ids == tokenizer.mask_token_id))
    ids, attention, *at_mask = (torch.from_numpy(part).to(setup.device, non_blocking=True) for part in parts)
    return ids, attention, tuple(at_mask)


def _logits_at_mask(model, ids, attention, at_mask, words) -> torch.Tensor:
    head = model.lm_head
    features = head.layer_norm(functional.gelu(head.dense(model.base_model(ids, attention)[0][at_mask])))
    return functional.linear(features, head.decoder.weight[words], head.decoder.bias[words])
