"""`ketlearn predict`. Rows go through in blocks, so memory does not grow with the table."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

import pandas as pd

from ketlearn.cli.arguments import check_outputs
from ketlearn.cli.devices import check_sending, on_device
from ketlearn.cli.saved import Saved
from ketlearn.cli.tables.layout import distinct_names
from ketlearn.cli.tables.options import reading_options
from ketlearn.cli.tables.reading import TableFile
from ketlearn.cli.tables.writing import write_json, write_text, writer_for
from ketlearn.cli.terminal import say, say_json
from ketlearn.store.atomic import replacing
from ketlearn.study.data.preparation import find_columns
from ketlearn.study.text import counted, listing, shortened

MOST_LISTED = 5


def run(arguments: SimpleNamespace) -> None:
    output = arguments.output
    check_outputs([output], [arguments.model, arguments.data])
    write = writer_for(output) if output else write_json if arguments.json else write_text
    saved = Saved(arguments.model)
    check_sending(arguments)
    table = TableFile(arguments.data, reading_options(arguments, keep_empty_rows=True), saved.columns.names_)
    tally = _Tally()
    with on_device(saved.final, arguments) as cost:
        # In one call, a table past the budget is refused before any of it is sent, and a series never starts again.
        rows = [table.whole()] if arguments.send or saved.reads_series else table.blocks
        blocks = _predictions(saved, table, rows, arguments.copy or [], tally)
        if output:
            with replacing(output) as file:
                write(blocks, file)
        else:
            write(blocks, sys.stdout.buffer)
            sys.stdout.buffer.write(b"\n" * arguments.json)
            sys.stdout.buffer.flush()
    notes = [table.description(tally.rows), *tally.notes(), *cost]
    say(*map(shortened, notes), aside=True)
    if output and arguments.json:
        say_json(
            {"rows": tally.rows, "output": str(output), "new_categories": dict(tally.new), "reading": notes}
        )
    elif output:
        say(f"Wrote {counted(tally.rows, 'prediction')} to {output}.")


class _Tally:
    """What was unusual in the rows so far."""

    def __init__(self) -> None:
        self.rows = self.with_gaps = self.empty = 0
        self.new: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = {}

    def add(self, X: pd.DataFrame, unseen: dict[str, pd.Series]) -> None:
        gaps = X.isna().to_numpy()
        self.rows += len(X)
        self.with_gaps += int(gaps.any(axis=1).sum())
        self.empty += int(gaps.all(axis=1).sum())
        for name, cells in unseen.items():
            if len(cells):
                self.new[name] += len(cells)
                examples = dict.fromkeys([*self.examples.get(name, []), *cells])
                self.examples[name] = list(examples)[:MOST_LISTED]

    def notes(self) -> Iterator[str]:
        if self.with_gaps:
            empty = f" ({self.empty:,} with no values at all)" if self.empty else ""
            yield f"Gaps in {counted(self.with_gaps, 'row')}{empty} were filled as in training."
        for name, count in self.new.items():
            yield (
                f"warning: column {name!r} has a new category in {counted(count, 'row')}, such as "
                f"{listing(map(repr, self.examples[name]))}. It counts as none of those seen in training."
            )


def _predictions(
    saved: Saved, table: TableFile, rows: Iterable[pd.DataFrame], copied: list[str], tally: _Tally
) -> Iterator[pd.DataFrame]:
    columns = saved.columns
    if table.source.pictures:
        copied = list(dict.fromkeys([*table.source.index, *copied]))
    places, kept = table.places(columns), find_columns(copied, table.names)
    for block in rows:
        X = table.features(block, places, columns.categories_)
        tally.add(X, columns.unseen(X) if saved.own else {})
        outputs = saved.outputs(X)
        names = distinct_names([*(table.names[k] for k in kept), *outputs])
        values = [*(block.iloc[:, k].to_numpy() for k in kept), *outputs.values()]
        yield pd.DataFrame(dict(zip(names, values, strict=True)))
