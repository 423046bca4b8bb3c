"""The accuracies that the paper prints (Wang et al., EMNLP 2021), all for RoBERTa-large."""

GROUPS = (("SST-2", "mr", "cr"), ("MNLI", "SNLI"), ("MRPC", "QQP"))
TASKS = tuple(task for group in GROUPS for task in group)

_TABLE_2 = {
    "fine-tuning": (81.42, 76.15, 84.50, 54.17, 44.45, 73.28, 59.64),
    "lm-bff-man": (90.75, 86.60, 90.50, 63.62, 70.77, 74.05, 60.27),
    "lm-bff-auto": (91.62, 87.25, 91.80, 64.25, 71.21, 74.23, 60.59),
    "p-tuning": (91.85, 86.60, 91.75, 62.41, 70.28, 66.42, 60.57),
    "fine-tuning-mtl": (83.37, 79.30, 84.75, 41.32, 48.14, 53.12, 59.31),
    "meta-fine-tuning": (86.32, 83.85, 88.42, 48.52, 58.20, 71.56, 67.12),
    "lm-bff-mtl": (91.97, 87.45, 90.70, 69.09, 75.90, 50.00, 67.40),
    "p-tuning-mtl": (93.12, 87.75, 91.35, 68.83, 74.24, 70.83, 69.99),
    "transprompt": (93.58, 88.80, 92.00, 71.90, 76.99, 75.98, 75.80),
}
_TABLES_3_AND_4 = {
    "k16-no-prototypes": (92.90, 87.97, 91.50, 67.72, 76.76, 75.98, 73.44),
    "k16-no-entropy": (93.18, 88.14, 91.70, 69.74, 76.66, 76.72, 74.00),
    "k16-no-debiasing": (92.67, 87.75, 91.07, 67.08, 76.08, 68.38, 73.02),
    "k16-unseen": (93.35, 88.25, 91.85),
}
_TABLE_5 = {
    "fine-tuning": (93.00, 90.15, 90.90, 82.87, 87.87, 72.28, 89.53),
    "lm-bff-man": (93.65, 88.50, 90.98, 87.23, 91.10, 88.75, 85.12),
    "lm-bff-auto": (93.81, 88.75, 91.25, 87.01, 91.51, 88.97, 83.12),
    "p-tuning": (93.69, 90.10, 90.25, 87.17, 91.67, 88.97, 90.87),
    "fine-tuning-mtl": (94.72, 90.65, 91.05, 87.10, 91.80, 69.85, 90.20),
    "meta-fine-tuning": (95.70, 91.25, 91.42, 83.67, 89.48, 78.92, 89.72),
    "lm-bff-mtl": (95.41, 90.45, 91.50, 86.76, 88.25, 69.36, 90.32),
    "p-tuning-mtl": (95.30, 90.40, 90.08, 86.97, 91.48, 68.87, 90.59),
    "transprompt": (96.05, 91.78, 91.59, 88.70, 91.88, 86.87, 91.27),
}

PUBLISHED: dict[tuple[str, str], tuple[float, ...]] = (
    {(system, "k16"): row for system, row in _TABLE_2.items()}
    | {("transprompt", setting): row for setting, row in _TABLES_3_AND_4.items()}
    | {(system, "full"): row for system, row in _TABLE_5.items()}
)
"""By system and setting, in the order of `TASKS`."""
