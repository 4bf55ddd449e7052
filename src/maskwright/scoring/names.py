"""Display names of the metrics. `--help` imports this, so it must not import NumPy."""

METRIC_TITLES = {
    "accuracy": "accuracy",
    "f1": "F1",
    "precision": "precision",
    "recall": "recall",
    "macro_f1": "macro F1",
    "matthews": "Matthews correlation",
    "roc_auc": "ROC area",
    "pr_auc": "precision-recall area",
    "exact_match": "exact match",
    "pearson": "Pearson correlation",
    "spearman": "Spearman correlation",
    "mean_error": "mean absolute error",
    "loss": "loss",
}

LOWER_IS_BETTER = ("loss", "mean_error")
