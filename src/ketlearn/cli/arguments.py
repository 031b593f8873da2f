"""Arguments that several commands take, checked and put to use."""

from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ketlearn as kl
from ketlearn.errors import KetlearnError
from ketlearn.store.atomic import check_writable


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written or would replace an input or another output."""
    taken = [(path, "an input") for path in inputs if path is not None and path.exists()]
    for output in filter(None, outputs):
        for path, role in taken:
            linked = output.exists() and path.exists() and output.samefile(path)
            if linked or output.resolve() == path.resolve():
                raise KetlearnError(f"Will not write {output}: it is also {role} of this command.")
        check_writable(output)
        taken.append((output, "another output"))


def picture_format(path: Path, *others: str) -> str:
    """The format that a picture's extension names."""
    known = ("png", "svg", "pdf", *others)
    if (kind := path.suffix.lower()[1:]) not in known:
        raise KetlearnError(f"Cannot tell the format of {path}: its name must end in .{', .'.join(known)}.")
    return kind


def set_backend(estimator: Any, arguments: SimpleNamespace) -> None:
    """Move a model to a simulator with the shots and noise asked for, if any were. It keeps its mitigation."""
    if arguments.shots is None and arguments.noise is None:
        return
    if arguments.hardware is not None and arguments.noise is not None:
        raise KetlearnError("--hardware and --noise are two kinds of noise; give one of them.")
    from ketlearn.estimators.wrappers import move
    from ketlearn.study.search.inspection import with_backends

    if not (parts := with_backends(estimator)):
        raise KetlearnError(f"A {type(estimator).__name__} runs no circuit; leave out --shots and --noise.")
    for part in parts:
        noise: Any = kl.Channel.depolarizing(arguments.noise) if arguments.noise else None
        if arguments.noise is None and (placement := getattr(part, "hardware_", None)) is not None:
            noise = placement.noise  # the shots are those of the device that it was trained for
        move(part, kl.Simulator(shots=arguments.shots, noise=noise, seed=arguments.seed))
