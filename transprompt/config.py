"""Every setting, declared once. Flags, config files, keywords and help all come from here."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from transprompt.errors import InputError, suggestion
from transprompt.systems import SystemName

MASKED_MODEL = "FacebookAI/roberta-base"
LARGE_MODEL = "FacebookAI/roberta-large"
SENTENCE_MODEL = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL_MASKED_MODEL = "FacebookAI/xlm-roberta-base"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
S3_ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL_S3"

Precision = Literal["auto", "fp32", "bf16"]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda names: (names,) if isinstance(names, str) else names)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        cls.check_names(values if isinstance(values, dict) else ())
        return values

    @classmethod
    def check_names(cls, names: Iterable[str]) -> None:
        for name in names:
            if name not in cls.model_fields:
                raise InputError(f"Unknown setting {name!r}.{suggestion(str(name), cls.model_fields)}")

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Like the constructor, with a one-line error."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    def replace(self, **changes: Any) -> Self:
        return self.of(**(dict(self) | changes))

    def only[Part: "Options"](self, part: type[Part]) -> Part:
        return part(**{name: getattr(self, name) for name in part.model_fields})


def describe(error: ValidationError) -> str:
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    problem = first["msg"].removeprefix("Value error, ")
    if first["type"] != "value_error":
        problem += f", not {first['input']!r}."
    return f"{where}: {problem}" if where else problem


class Hardware(Options):
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes the fastest that is present."""
    precision: Precision = "auto"
    """auto is bf16 where the hardware has it natively, and else fp32. An x86 CPU predicts in int8."""


class Thrift(Hardware):
    """Settings that change the time and the memory of a run, and that a resumed run may change."""

    accumulation: int = Field(1, ge=1, le=1024)
    """Split each worker's rows of a step into this many passes, to save memory."""
    activation_checkpointing: bool = False
    """Compute each layer again in the backward pass, to save memory."""


class Settings(Thrift):
    model: str | None = None
    """A Hugging Face masked language model or sentence encoder, by name or folder. By default the data decides."""
    system: SystemName = "transprompt"
    """The method: TransPrompt, or one of the paper's baselines."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides every random choice."""
    epochs: int | None = Field(None, ge=0)
    """Passes over the training rows, in each stage. The default falls from 10 to 2 as the data grows."""
    batch_size: int = Field(16, ge=1)
    """Rows in a step, over all workers."""
    learning_rate: float = Field(4e-5, gt=0)
    """The peak rate of the backbone."""
    prompt_learning_rate: float = Field(1e-4, gt=0)
    """The peak rate of the prompt encoders and the label vectors."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay."""
    max_grad_norm: float = Field(1.0, ge=0)
    """Gradients are clipped to this norm. 0 turns clipping off."""
    dropout: bool = True
    """Train with the backbone's own dropout."""
    frozen_share: float = Field(0.5, ge=0, le=1)
    """The share of the backbone's layers, from the bottom, whose matrices are not trained."""
    max_length: int = Field(256, ge=16)
    """Tokens in a row, prompt included. A longer text keeps its start and its end."""
    prompt_width: int = Field(128, ge=2, multiple_of=2)
    """The width of each prompt encoder. A meta-learner keeps its own."""
    prototype_scores: bool = True
    """In meta-training, weigh each row by its prototype score."""
    own_task_weight: float = Field(0.5, ge=0, le=1)
    """The share of a row's own task in its prototype score (the paper's zeta)."""
    temperature: float = Field(0.2, gt=0)
    """Divides the cosines in the prototype score."""
    entropy_weight: float = 0.01
    """The reward for uncertain predictions in meta-training (the paper's lambda 2)."""
    sampler_smoothing: float = Field(0.001, gt=0)
    """Evens out the sampler's choice between tasks (the paper's gamma)."""
    keep_overlap: bool = False
    """Keep training rows whose text is also in a dev or test set of the run."""
    candidates: int = Field(4, ge=1, le=1000)
    """The prompts that lm-bff-auto trains with and compares."""
    template_model: str = "google-t5/t5-small"
    """The T5 model that writes templates for lm-bff-auto."""

    @property
    def entropy_reward(self) -> float:
        return self.entropy_weight if self.system == "transprompt" else 0.0


class Columns(Options):
    text_column: Names = ()
    """The column that holds the text. Several are joined into one text."""
    pair_column: str | None = None
    """The column that holds the second text of a pair."""
    label_column: str | None = None
    """The column that holds the label."""


class Selection(Options):
    shots: int | None = Field(None, ge=1)
    """Train on this many rows per class, drawn at random."""
    split: int = Field(13, ge=0)
    """The seed of that draw. With 16 shots, the paper's tasks use the published split of this number."""
    test_rows: int | None = Field(None, ge=1)
    """Evaluate on at most this many test rows, drawn at random."""
    data_dir: str | None = None
    """A folder that holds the paper's tasks. The default is $TRANSPROMPT_DATA, or else the Hugging Face hub."""


class Wording(Options):
    template: str | None = None
    """Text around {text}, {mask} and, for pairs, {text_pair}."""
    label_words: dict[str | int | bool, str] | None = None
    """For each label, the word that should fill the mask."""


class TaskOptions(Columns, Selection, Wording):
    name: str | None = None
    """The default is the name of the file or the folder."""
