"""Formats scores and predictions as human-readable lines."""

from __future__ import annotations

from collections.abc import Iterator

import maskwright
from maskwright.cli.results import table
from maskwright.notices import counted, duration
from maskwright.scoring.names import METRIC_TITLES

_MAX_CLASSES_SHOWN = 20
_CHARACTERS_SHOWN = 160


def evaluation(result: maskwright.Evaluation) -> Iterator[str]:
    yield from table(_masked(result) if result.task == "masked-lm" else _labelled(result))
    classes = list((result.per_class or {}).items())
    heading = "class"
    if len(classes) > _MAX_CLASSES_SHOWN:
        classes, heading = sorted(classes, key=lambda one: one[1]["f1"])[:5], "weakest classes"
    if classes:
        rows = {
            f" {printable(name)}": f"{row['f1']:.3f}  {row['precision']:9.3f}  "
            f"{row['recall']:6.3f}  {row['examples']:8,}"
            for name, row in classes
        }
        yield ""
        yield from table({heading: "F1     precision  recall  examples", **rows})


def finetuned(result: maskwright.Finetuned) -> Iterator[str]:
    if spread := result.seeds:
        deviation = "" if spread.deviation is None else f", deviation {spread.deviation:.4f}"
        yield (
            f"{METRIC_TITLES[result.metric]} over {counted(len(spread.scores), 'seed')}: median "
            f"{spread.median:.4f}, from {spread.lowest:.4f} to {spread.highest:.4f}{deviation}\n"
            "The median run:\n"
        )
    yield from evaluation(result)
    yield ""
    delivered = f"epoch {result.best_epoch:.3g} of {result.epochs:.3g}"
    if result.decisions:
        delivered = result.decisions[-1].removeprefix("delivered ")
    elif not result.folds:
        delivered += f", the best by {METRIC_TITLES[result.metric]}"
    yield from table(
        {
            "scored on": result.basis,
            "delivered": f"{delivered}, after {duration(60 * result.minutes)}",
            "model": result.model,
            "report": result.model and result.model.with_name("report.html"),
        }
    )


def planned(result: maskwright.FinetuneEstimate) -> Iterator[str]:
    labels = f", with {counted(len(result.labels), 'label')}" if result.labels else ""
    yield from table(
        {
            "task": result.task + labels,
            "examples": f"{result.examples:,}",
            "model": result.model,
            "recipe": result.recipe,
            "time": f"about {duration(60 * result.minutes)} on this machine",
        }
    )
    yield ""
    yield from (f"{number}. {step}" for number, step in enumerate(result.plan, 1))


def prediction(one: maskwright.Prediction) -> str:
    if one.entities is not None:
        line = "; ".join(f"{entity.text} ({entity.label})" for entity in one.entities)
    elif isinstance(one.label, float) and not one.scores:
        line = f"{one.label:.6g}"
    else:
        label = "; ".join(map(str, one.label)) if isinstance(one.label, list) else one.label
        parts = [str(part) or "(none)" for part in (label, one.answer) if part is not None]
        line = f"{one.score:7.2%}  {': '.join(parts)}"
    return printable(line or "(none)") + _long(one.long)


def likelihood(one: maskwright.Scored) -> str:
    tokens = counted(one.tokens, "token")
    return f"{one.log_likelihood:9.2f}  {tokens}, perplexity {one.perplexity:,.2f}{_long(one.long)}"


def hit(one: maskwright.Hit) -> str:
    text = printable(one.text[:_CHARACTERS_SHOWN]) + ("..." if one.text[_CHARACTERS_SHOWN:] else "")
    return f"{one.score:6.3f}  {one.index:6}  {text}{_long(one.long)}"


def _long(policy: str | None) -> str:
    return f"  [{policy}]" if policy else ""


def printable(text: str) -> str:
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)


def _masked(result: maskwright.Evaluation) -> dict[str, object]:
    return {
        "loss": f"{result.loss:.4f}",
        "perplexity": f"{result.perplexity:,.2f}",
        "accuracy": f"{result.accuracy:.4f}",
        "loss per byte": f"{result.loss_per_byte:.4f}",
        "scored": f"{result.targets:,} of {result.tokens:,} tokens, "
        f"in {counted(result.examples, 'input')}",
    }


def _labelled(result: maskwright.Evaluation) -> dict[str, object]:
    baseline = result.baseline or {}
    rows: dict[str, object] = {
        counted(result.examples, "example"): f"{'score':9}{'95% interval':21}{result.baseline_name}"
    }
    for name, (low, high) in (result.intervals or {}).items():
        beside = f"{baseline[name]:.4f}" if name in baseline else ""
        line = f"{getattr(result, name):<8.4f} {f'{low:.4f} to {high:.4f}':20} {beside}"
        rows[METRIC_TITLES[name]] = line.rstrip()
    for subset, scores in (result.subsets or {}).items():
        figures = (f"{METRIC_TITLES[key]} {scores[key]:.4f}" for key in scores if key != "examples")
        rows[f"subset {printable(subset)}"] = f"{', '.join(figures)}, on {scores['examples']:,}"
    if result.threshold is not None:
        tuned = ", tuned on these same examples" if result.threshold_tuned else ""
        rows["threshold"] = f"{result.threshold:.4g}{tuned}"
    return rows
