"""The package's entry points: they parse a spec, a gate's condition, a prior or a duration."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

from lark import Token

from bbstream.errors import UsageError
from bbstream.lang import literals
from bbstream.lang.builder import Builder
from bbstream.lang.conditions import read_report_condition, requirement_subject
from bbstream.lang.diagnostics import Diagnostic, Mistake, Mistakes, SpecError, quoted
from bbstream.lang.lint import condition_warnings, lint
from bbstream.lang.priors import read_prior
from bbstream.lang.syntax import Statement, normalise, parse_words, split_statements, tokenize
from bbstream.spec import limits
from bbstream.spec.conditions import Condition
from bbstream.spec.model import Spec
from bbstream.spec.priors import Prior
from bbstream.spec.revision import revision_of

_HERE = Path()


class Review(NamedTuple):
    statements: Sequence[Statement]
    spec: Spec  # without the parts that have errors
    diagnostics: Sequence[Diagnostic]  # the errors, or the warnings if there are no errors

    @property
    def has_errors(self) -> bool:
        return any(not each.is_warning for each in self.diagnostics)

    def checked(self) -> Self:
        if self.has_errors:
            raise SpecError(self.diagnostics)
        return self


def review(source: str, origin: str = "<spec>", optional: Collection[str] = ()) -> Review:
    """Parse as much as possible of normalised text, however unfinished."""
    statements, spec = list[Statement](), Spec()
    try:
        mistakes = _check_text(source, origin)
        statements += split_statements(source)
        spec = Builder(statements, mistakes).build(optional)
        mistakes.raise_any()
    except SpecError as error:
        return Review(statements, spec, error.diagnostics)
    return Review(statements, spec, mistakes.warnings(lint(statements, spec)))


def parse(
    text: str,
    *,
    name: str = "spec",
    origin: str = "<spec>",
    folder: Path = _HERE,
    optional: Collection[str] = (),
) -> Spec:
    """Read a spec, or raise a SpecError that holds all of its errors.

    `name` is used if the spec states none, and `origin` is what messages call the text. `optional`
    lists which of the statements `prior` and `report` the spec may leave out.
    """
    _, spec, warnings = review(normalise(text), origin, optional).checked()
    spec = replace(spec, revision=revision_of(spec), warnings=tuple(map(str, warnings)))
    return replace(spec, name=spec.name or name, text=text, folder=folder)


def load(path: str | PathLike[str], *, optional: Collection[str] = ()) -> Spec:
    """Read a spec's file. Its name defaults to the file's stem."""
    file = Path(path)
    return parse(
        read_text(file), name=file.stem, origin=str(file), folder=file.parent, optional=optional
    )


def specs_under(path: Path) -> list[Path]:
    """List the .bbs files under a folder, except hidden ones. A file is listed as itself."""
    if not path.is_dir():
        return [path]
    found: list[Path] = []
    for each in sorted(each for each in path.iterdir() if not each.name.startswith(".")):
        # Symlinks to folders may loop, so follow only those into a Kubernetes volume's `..data`.
        if each.is_dir() and (not each.is_symlink() or each.readlink().parts[:1] == ("..data",)):
            found += specs_under(each)
        elif each.suffix == ".bbs":
            found.append(each)
    return found


def read_text(path: Path) -> str:
    """Read a spec's file. Bytes that are not UTF-8 become surrogates, which `parse` points at."""
    try:
        with path.open("rb") as file:
            return file.read(limits.SIZE + 4).decode(errors="surrogateescape")
    except OSError as error:
        raise UsageError(f"{path}: can't read this spec: {error.strerror}") from None


def parse_requirement(
    text: str, spec: Spec, option: str = "--require", warn: Callable[[str], object] = lambda _: None
) -> Condition:
    """Read a gate's condition, which may also name `alerts.NAME`."""
    source = normalise(text)
    mistakes = _check_text(source, option)
    if not (words := _words(source)):
        raise UsageError(f"{option} needs a condition, such as 'n >= 100 and mean > 99%'")
    with mistakes.caught():
        node = parse_words(words, "condition")
        condition = read_report_condition(node, spec, requirement_subject)
        for warning in mistakes.warnings(condition_warnings(node, condition, spec)):
            warn(str(warning))
        return condition
    raise mistakes.error()


def parse_prior(text: str, spec: Spec, origin: str = "--prior") -> Prior:
    """Read a `prior` statement, with or without its keyword. It may name the spec's objective."""
    source = "prior " + re.sub(r"(?i)^\s*prior\s", "", normalise(text))
    mistakes, words = _check_text(source, origin), _words(source)
    with mistakes.caught():
        node = parse_words(words)
        if node.data != "prior":
            token = next(word for word in words if word.type == "FOR")
            raise Mistake(token, "this prior is for every key", "leave out `for`")
        return read_prior(node.children[0], spec)
    raise mistakes.error()


def parse_share(text: str) -> float:
    tokens = tokenize(text)
    with suppress(Mistake):
        is_number = [token.type for token in tokens] == ["NUMBER"]
        if is_number and 0 <= (share := literals.number(tokens[0])) <= 1:
            return float(share)
    raise UsageError(f"{quoted(text)} is not a share. Write 5% or 0.05.")


def parse_duration(text: str) -> int:
    """Read a duration, written as in a spec, as microseconds."""
    tokens = tokenize(text)
    if [token.type for token in tokens] != ["DURATION"]:
        raise UsageError(f"{quoted(text)} is not a duration. Write 500ms, 30s, 15m, 1h or 7d.")
    try:
        return literals.duration(tokens[0], may_be_zero=True)
    except Mistake as mistake:
        raise UsageError(f"{mistake.message}: {mistake.hint}") from None


def _words(source: str) -> list[Token]:
    return [token for token in tokenize(source) if token.type != "COMMENT" and token != "\n"]


def _check_text(text: str, origin: str) -> Mistakes:
    """Refuse text that is too long or not UTF-8. Return a `Mistakes` to collect later errors."""
    mistakes = Mistakes(text, origin)
    if len(text.encode(errors="replace")) > limits.SIZE:
        message = f"a spec is at most {limits.SIZE // 1024} KiB"
        hint = "the spec comes before the input; long test data goes in a file"
        mistakes.add(Mistake(Token("STRAY", ""), message, hint))
    elif found := re.search("[\0\ud800-\udfff]", text):
        lines = text[: found.start()].split("\n")
        token = Token("STRAY", found[0], line=len(lines), column=len(lines[-1]) + 1)
        mistakes.add(Mistake(token, "this is not UTF-8 text", "save the file as UTF-8"))
    mistakes.raise_any()
    return mistakes
