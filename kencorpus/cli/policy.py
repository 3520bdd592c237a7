"""`kencorpus policy`: list, show, explain, diff and suggest label policies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import kencorpus as kc
from kencorpus.base.outputs import check_output, write_output
from kencorpus.cli.common import JsonFlag, show, show_json
from kencorpus.errors import CheckFailed, InputError, counted, name_some, shell_quote

if TYPE_CHECKING:
    import polars as pl


_DRAFT_FILE = "spelling-draft.toml"
_NO_LANGUAGE = "To also find variants such as k and g in Kalenjin, which depend on the language, add --language."
_SPEC = "The name of a policy, a language, a policy file, or the folder of a build."
_PolicyArgument = Annotated[str, typer.Argument(metavar="POLICY", help=_SPEC)]
_SourceArgument = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A corpus, a table, or a text file with one transcript on each line.")
]
_LanguageOption = Annotated[
    str | None, typer.Option(help="The language to read, if the source has several or does not say which it has.")
]
_TextColumnOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of transcripts.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    group.command("list")(_list_policies)
    group.command("show")(_show_policy)
    group.command()(explain)
    group.command()(diff)
    group.command()(suggest)
    app.add_typer(
        group, name="policy", help="Inspect, compare and draft policies: the rules that turn transcripts into labels."
    )


def _list_policies(as_json: JsonFlag = False) -> None:
    """List the policies that come with kencorpus."""
    import polars as pl

    from kencorpus.normalizers import shipped_policies

    keys = ("name", "language", "fingerprint", "description")
    rows = [{key: getattr(each, key) for key in keys} for each in shipped_policies()]
    if as_json:
        show_json({"policies": rows})
    else:
        _show_tables({"": pl.DataFrame(rows).drop("language")})


def _show_policy(spec: _PolicyArgument, as_json: JsonFlag = False) -> None:
    """Print a policy as a TOML file with all its steps. Exit with status 1 if one of its examples fails."""
    from kencorpus.reports.terminal import plain

    rules = kc.policy(spec)
    failures = rules.failed_examples()
    if as_json:
        show_json({**rules.to_dict(), "frozen": rules.frozen, "failed_examples": failures})
    else:
        # Not through a console, which would expand the tabs of a file that people redirect.
        print(plain(rules.to_toml()).plain, end="")
    if failures:
        raise CheckFailed("\n".join([f"{counted(len(failures), 'example')} of {rules.name} failed:", *failures]))


def explain(
    spec: _PolicyArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A transcript, as it is in the source.")],
    as_json: JsonFlag = False,
) -> None:
    """Show what each step of a policy does to one transcript."""
    import polars as pl

    rules = kc.policy(spec)
    label = rules.apply(text)
    trace = rules.explain(text)
    if as_json:
        show_json({"policy": rules.name, "fingerprint": rules.fingerprint, **vars(label), "trace": trace.to_dicts()})
        return
    effects = {"reject": "rejects", "flag": "flags"}
    rows = [("(input)", "", _visible(text))]
    rows += [(name, effects.get(kind, "edits") * fired, _visible(after)) for name, kind, fired, after in trace.rows()]
    show(_title(rules))
    _show_tables({"": pl.DataFrame(rows, schema=["step", "effect", "text"], orient="row")})
    verdict = f"rejected: {label.rejected}" if label.rejected else "kept"
    show("", f"label: {label.text}", verdict, f"flags: {', '.join(label.flags) or 'none'}")


def diff(
    first: Annotated[str, typer.Argument(metavar="FIRST", help=_SPEC)],
    second: Annotated[str, typer.Argument(metavar="SECOND", help="The policy to compare it with.")],
    source: _SourceArgument,
    language: _LanguageOption = None,
    text_column: _TextColumnOption = None,
    decode: Annotated[
        bool | None,
        typer.Option(help="Decode the audio to measure hours. [default: only if the source lists no durations]"),
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="How many word changes to show.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Apply two policies to a corpus or a text file, and show the rows, hours and words that differ."""
    from kencorpus import normalizers

    policies = normalizers.policy(first), normalizers.policy(second)
    rows, hours_from = _read(source, language, {"text": text_column} if text_column else {}, decode)
    result = normalizers.diff(*policies, rows["raw_text"], rows["seconds"])
    untimed = rows["seconds"].null_count()
    if as_json:
        show_json({**result.to_dict(top), "hours_from": hours_from, "rows_without_duration": untimed})
        return
    show(f"first:  {_title(result.first)}", f"second: {_title(result.second)}")
    tables = {"Rows": result.summary(), "Rejected by one policy only": result.rejections()}
    tables = {title: table if hours_from else table.drop("hours") for title, table in tables.items()}
    _show_tables({**tables, "Most frequent word changes": result.word_changes(top)})
    if hours_from == "listed":
        show("", "The hours come from the durations that the source lists. To measure the audio instead, add --decode.")
    if untimed:
        show("", f"No duration is known for {counted(untimed, 'row')}. Such rows are not counted in hours.")


def suggest(
    source: _SourceArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The draft policy file to write.")] = Path(_DRAFT_FILE),
    language: _LanguageOption = None,
    spec: Annotated[
        str | None,
        typer.Option("--policy", help="The policy that the draft extends. [default: the language's standard]"),
    ] = None,
    text_column: _TextColumnOption = None,
    min_count: Annotated[int, typer.Option(min=1, help="How often a spelling must occur to be listed.")] = 3,
    top: Annotated[int, typer.Option(min=0, help="How many groups to show. The draft has all groups.")] = 15,
    as_json: JsonFlag = False,
) -> None:
    """List words that seem to be spelled in several ways, and write a draft policy that unifies them."""
    from kencorpus import normalizers

    check_output(out)
    rows, _ = _read(source, language, {"text": text_column} if text_column else {}, decode=False)
    languages = rows["language"].drop_nulls().unique().sort().to_list() if "language" in rows.columns else []
    if len(languages) > 1:
        raise InputError(f"{source} has several languages: {name_some(languages, 10)}. Choose one with --language.")
    language = language or next(iter(languages), None)
    policy = normalizers.policy(spec) if spec else normalizers.standard_policy(language)
    found = normalizers.suggest(rows, policy, language=language, min_count=min_count)
    write_output(out, found.draft())
    if as_json:
        show_json({**found.to_dict(), "draft": str(out)})
        return
    _show_tables({"": found.summary(top)})
    groups = counted(found.table["group"].n_unique(), "group")
    show(
        "",
        f"Found {groups} of spellings. "
        f"The rarer spellings make up {found.minority_share:.1%} of the {counted(found.words, 'word')} in the source.",
        *([] if found.language else [_NO_LANGUAGE]),
        f"Wrote a draft policy to {out}. Your corpus was not changed.",
        "Two spellings may be different words, so ask a speaker of the language to check the draft.",
        f"To use the draft, add --policy {shell_quote(out)} to your build command.",
    )


def _read(
    source: str, language: str | None, columns: dict[str, str], decode: bool | None
) -> tuple["pl.DataFrame", str | None]:
    """Each row's `raw_text` and `seconds`, and where the seconds come from. Decoding a large corpus takes long."""
    import polars as pl

    from kencorpus.sources.reader import read_sources
    from kencorpus.sources.tables.tabular import NoHeader
    from kencorpus.sources.without_audio import read_without_audio

    try:
        listing = read_sources(source, language, columns)
    except NoHeader as refusal:
        listing, decode = read_without_audio(source, language, columns, refusal, "--text-column"), False
    if listing.unreadable:
        raise CheckFailed("\n".join(listing.unreadable))
    listed = pl.coalesce("listed_duration", pl.col("span_end") - pl.col("span_start"))
    rows = listing.rows.filter(pl.col("audio_fault").ne_missing("malformed_row"))
    rows = rows.select("raw_text", "language", "speaker", "dialect", seconds=listed)
    is_timed = rows["seconds"].is_not_null().any()
    if decode is False or (is_timed and not decode):
        return rows, "listed" if is_timed else None
    clips = kc.scan(source, language=language, columns=columns).table
    clips = clips.filter(pl.col("audio_fault").ne_missing("malformed_row"))
    rows = clips.select("raw_text", seconds=pl.when(pl.col("duration") > 0).then("duration"))
    return rows, "audio" if rows["seconds"].is_not_null().any() else None


def _show_tables(tables: dict[str, "pl.DataFrame"]) -> None:
    from kencorpus.reports.terminal import frame_table

    for title, table in tables.items():
        if not table.is_empty():
            show(*([""] if title else []), frame_table(table, title))


def _title(rules: "kc.Policy") -> str:
    return f"{rules.name} ({rules.fingerprint})"


def _visible(text: str) -> str:
    """Spell out the characters that cannot be seen, since removing them is a step too."""
    return "".join(each if each.isprintable() else f"<U+{ord(each):04X}>" for each in text)
