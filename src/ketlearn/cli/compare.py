"""`ketlearn compare`."""

from types import SimpleNamespace

import numpy as np

from ketlearn.cli import learning
from ketlearn.cli.terminal import progress, say_json
from ketlearn.study import catalogue
from ketlearn.study.comparison import compare


def run(arguments: SimpleNamespace) -> None:
    names = [name.strip() for given in arguments.models or () for name in given.split(",")]
    names = [catalogue.quantum_name(name) for name in names]
    data, circuit = learning.read_inputs(arguments)
    if circuit is not None:
        names = names or ["variational" if circuit.n_weights else "kernel"]
    models = {
        name: catalogue.named(name, data.task, arguments.seed, circuit, arguments.scale)
        for name in names or catalogue.DEFAULT_MODELS
    }
    cv = arguments.folds if data.test is None else [(np.flatnonzero(~data.test), np.flatnonzero(data.test))]
    with learning.checkpoint_for(arguments, data, circuit) as checkpoint:
        with progress("fits", arguments.quiet) as show_progress:
            comparison = compare(
                data.X,
                data.y,
                models,
                cv=cv,
                groups=data.groups,
                task=data.task,
                metric=arguments.metric,
                budget=arguments.budget,
                ablate=arguments.ablate,
                max_rows=arguments.max_rows or None,
                random_state=arguments.seed,
                n_jobs=arguments.jobs,
                progress=show_progress,
                checkpoint=checkpoint,
            )
        if arguments.json:
            say_json(learning.findings(comparison) | learning.summary(data) | {"seed": arguments.seed})
        else:
            learning.show(comparison)
        if arguments.report:
            learning.write_report(arguments, data, comparison)
