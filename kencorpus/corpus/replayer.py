"""Runs the steps of a notebook's recipe. Each is a Corpus method from a fixed list, given only data."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.base.files import PathLike
from kencorpus.corpus import open
from kencorpus.corpus.corpus import Corpus, concat, scan
from kencorpus.corpus.recipes.bundle import files_of
from kencorpus.corpus.recipes.recipe import Recipe, load_recipe
from kencorpus.corpus.recipes.trail import Call, with_trail
from kencorpus.curation.history import KnownSplits
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.record import is_build
from kencorpus.options import MACHINE_OPTIONS, BuildOptions

# Makes the corpus of a recipe that has only options.
Curate = Callable[[Sequence[PathLike], BuildOptions], Corpus]

_METHODS: dict[str, Callable[..., Corpus]] = {
    "normalize": Corpus.normalize,
    "curate": Corpus.curate,
    "apply_reviews": lambda corpus, files=(): corpus.apply_reviews(*files),
    "resplit": Corpus.resplit,
    "separate_prompts": Corpus.separate_prompts,
    "segment": Corpus.segment,
    "check_labels": Corpus.check_labels,
    "sample": Corpus.sample,
    "drop_rows": Corpus._drop_rows,
    "set_columns": Corpus._set_columns,
}
_STARTS = ("scan", "open")


def replay(sources: Sequence[PathLike], recipe: Recipe, options: BuildOptions, curate: Curate) -> Corpus:
    """The corpus that was exported. `sources` are in the order in which the notebook read them."""
    machine = {name: getattr(options, name) for name in MACHINE_OPTIONS}
    shares = iter(_shared_out(sources, recipe))
    corpora: list[Corpus] = []
    for number, call in enumerate(recipe.steps, 1):
        try:
            corpora.append(
                _start(call, next(shares), machine, curate) if call.step in _STARTS else _next(call, corpora)
            )
        except InputError as error:
            raise InputError(f"{recipe.name}, step {number} ({call.step}): {error}") from error
    if len(corpora) != 1:
        raise InputError(f"{recipe.name} makes {len(corpora)} corpora. End its steps with a concat of them.")
    if not options.splits_from:
        return corpora[0]
    return with_trail(corpora[0]._keeping(KnownSplits.read(options.splits_from)), *corpora[0].trail)


def _shared_out(sources: Sequence[PathLike], recipe: Recipe) -> list[Sequence[PathLike]]:
    counts = [call.arguments.get("sources", 1) for call in recipe.steps if call.step in _STARTS]
    if len(counts) == 1:
        return [sources]
    if len(sources) == 1:
        return [sources] * len(counts)  # as when each language of one source was scanned by itself
    if len(sources) != sum(counts):
        raise InputError(f"{recipe.name} joins {counted(sum(counts), 'source')}. Name them all, in the same order.")
    return [sources[sum(counts[:place]) :][:count] for place, count in enumerate(counts)]


def _start(call: Call, sources: Sequence[PathLike], machine: dict[str, Any], curate: Curate) -> Corpus:
    arguments = {name: value for name, value in call.arguments.items() if name != "sources"}
    if call.step == "scan":
        return _called(scan, sources, arguments | machine)
    if "recipe" in arguments:
        earlier = load_recipe(arguments["recipe"])
        options = earlier.options.model_copy(update=machine)
        corpus = replay(sources, earlier, options, curate) if earlier.steps else curate(sources, options)
        return with_trail(
            corpus, Call("open", {"recipe": files_of(arguments["recipe"].parent), "sources": len(sources)})
        )
    if len(sources) != 1 or not is_build(sources[0]):
        raise InputError("It starts from a build that had no recipe of its own. Name that build as SOURCE.")
    return open.open(sources[0], workers=machine["workers"], scheduler=machine["scheduler"])


def _next(call: Call, corpora: list[Corpus]) -> Corpus:
    """Takes from `corpora` the ones that the step uses."""
    count = call.arguments.get("corpora", len(corpora)) if call.step == "concat" else 1
    if call.step not in (*_METHODS, "concat"):
        raise InputError(f"There is no such step. Use: {', '.join([*_STARTS, 'concat', *_METHODS])}.")
    if not isinstance(count, int) or not 0 < count <= len(corpora):
        raise InputError("It has no corpus to work on. Put a scan step before it.")
    used = [corpora.pop() for _ in range(count)][::-1]
    if call.step == "concat":
        return concat(*used)
    tables = {name: _table(file, used[0]) for name, file in call.arguments.items() if name in ("rows", "values")}
    return _called(_METHODS[call.step], used[0], call.arguments | tables)


def _called(function: Callable[..., Corpus], first: Any, arguments: dict[str, Any]) -> Corpus:
    try:
        inspect.signature(function).bind(first, **arguments)
    except TypeError as error:
        raise InputError(f"Its keys are wrong: it {error}.") from error
    return function(first, **arguments)


def _table(file: Path, corpus: Corpus) -> pl.DataFrame:
    """What Python made of each row. It cannot be asked about another, which must not slip past the rule."""
    try:
        table = pl.read_parquet(file, glob=False)
        unseen = corpus.clips.join(table, on="id", how="anti")["id"]
    except (pl.exceptions.PolarsError, FileNotFoundError) as error:
        raise InputError(f"{file} is missing or damaged. Copy the recipe with its whole folder.") from error
    if len(unseen):
        raise InputError(
            f"It was Python, and is on record only for the rows that it saw. This source has "
            f"{counted(len(unseen), 'other')}: {name_some(unseen)}. Run the notebook again, or delete the step."
        )
    return table
