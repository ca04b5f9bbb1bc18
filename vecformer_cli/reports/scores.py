"""A result as tables. In the terminal, names go in as Text, so that none is read as markup."""

from collections.abc import Iterable, Iterator, Mapping

from rich import box
from rich.table import Table
from rich.text import Text

from vecformer_cli.core import one_line
from vecformer_cli.runs.notes import figure
from vecformer_cli.runs.results import Result, Tuning

Cells = tuple[list[str], list[list[str]]]  # header, rows
Part = str | Cells  # a paragraph or a table


def table(header: Iterable[str], rows: Iterable[Iterable[str]], *, numbers: bool = True) -> Table:
    """The first column names the rows."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(map(one_line, header)):
        text = Text(title.replace("_", "_\n", 1) if len(title) > 15 else title)  # break a long one
        result.add_column(text, justify="right" if index and numbers else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(one_line(cell)) for cell in row))
    return result


def score_cells(title: str, scores: Mapping[str, Mapping[str, float | None]]) -> Cells:
    columns = list(dict.fromkeys(name for row in scores.values() for name in row))
    rows = [[name, *(_number(row.get(column)) for column in columns)] for name, row in scores.items()]
    return [title, *columns], rows


def _number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,}" if isinstance(value, int) else figure(value)


def metric_label(metric: str, positive: str | None) -> str:
    """With the positive class, unless the metric treats both alike."""
    is_even = positive is None or metric in ("accuracy", "macro_f1")
    return metric if is_even else f"{metric} for '{one_line(positive)}'"


def summary_lines(result: Result) -> Iterator[str]:
    fold = f", fold {result.fold} of {result.folds}" if result.folds else ""
    yield f"{result.model} on {one_line(result.dataset)}{fold}, {result.params:,} parameters"
    for name, stage in result.stages.items():
        epochs = f"{stage['epochs']} epochs of {stage['seconds_per_epoch']:.3f} s"
        yield f"{name}: {epochs}, keeping epoch {stage['best_epoch']}"
    if result.rows:
        yield f"Rows scored: {', '.join(f'{count:,} in {split}' for split, count in result.rows.items())}"
    if any(split.endswith("-unseen") for split in result.metrics):
        yield "The -unseen scores are of the nodes that have no copy in training."


def result_tables(result: Result, *, per_class: bool) -> Iterator[Cells]:
    if result.is_only_pretrained:  # pretraining's many figures, of one split
        yield ["last epoch", ""], [[name, f"{value:.4g}"] for name, value in result.metrics["train"].items()]
    elif result.metrics:
        yield score_cells("split", result.metrics)
    if (rules := result.rules | result.baselines) and "test" in result.metrics:
        by_rule = {rule: scores["test"] for rule, scores in rules.items()}
        own = {name: score for name, score in result.metrics["test"].items() if name != "majority_accuracy"}
        yield score_cells("on test", {result.model: own, **by_rule})
    for split, scores in result.per_class.items():
        if per_class and split != "valid":
            absent = dict.fromkeys(("recall", "f1"))  # not 0, which would read as a class that was missed
            by_class = {name: row if row["support"] else {**row, **absent} for name, row in scores.items()}
            yield score_cells(f"{split}: class", by_class)


def result_parts(result: Result, *, per_class: bool) -> list[Part]:
    tables = result_tables(result, per_class=per_class)
    return ["\n".join(summary_lines(result)), *tables, *result.notes, result.verdict]


def tuning_cells(tuning: Tuning) -> Cells:
    names, rows = list(dict.fromkeys(name for trial in tuning.trials for name in trial["settings"])), []
    for trial in tuning.trials:
        label = f"{trial['number']} {trial['state']}".removesuffix(" complete")
        values = (str(trial["settings"].get(name, "default")) for name in names)
        rows.append([label, _number(trial["valid"]), *values])
    return ["trial", "valid", *names], rows


def tuning_parts(tuning: Tuning) -> list[Part]:
    best = f"The best validation {metric_label(tuning.metric, tuning.positive)} is {figure(tuning.valid)}."
    caution = "Being the best of several, it is too good: finetune gives the test score."
    return [tuning_cells(tuning), f"{best} {caution}", *tuning.notes]
