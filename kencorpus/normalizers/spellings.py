"""Finds groups of words that may be spellings of one word, with evidence for a speaker of the language to judge."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import polars as pl

from kencorpus.base.files import PathLike
from kencorpus.errors import InputError
from kencorpus.languages import Language
from kencorpus.normalizers import policy_files
from kencorpus.normalizers.characters import literal, normalize
from kencorpus.normalizers.containers import Column, as_column, column_names, is_missing, is_table
from kencorpus.normalizers.definition import FINGERPRINTS, FORMAT, Policy
from kencorpus.normalizers.policy_files import declared_language

_TRAITS = ("speaker", "dialect")
_EXAMPLE_LENGTH = 60
_ROWS_AT_ONCE = 20_000
_DRAFT_NOTE = (
    "This is a draft. Ask a speaker of the language to check it before you use it. Each line under [steps.map] changes "
    "a rarer spelling into the most common spelling of its group. If the two are different words, delete the line. If "
    "the rarer spelling is the right one, swap the two. A line that starts with # is switched off, because the two "
    "are probably different words: every speaker who uses the rarer one uses both, or they differ by a tilde."
)


@dataclass(frozen=True, eq=False)
class Spellings:
    """The result of `suggest`. `table` has one row for each spelling, starting with the groups that vary most often.

    Its columns are `group` (the most common spelling), `spelling`, `count`, `differs_by`, `speakers`,
    `speakers_of_both` (the speakers who also use the most common spelling), `dialects` (the count in each dialect) and
    `example`.
    """

    table: pl.DataFrame
    words: int
    policy: Policy
    language: str | None

    @property
    def minority(self) -> pl.DataFrame:
        return self.table.filter(pl.col("spelling") != pl.col("group"))

    @property
    def minority_share(self) -> float:
        """The share of all words that use one of the rarer spellings of a group."""
        return float(self.minority["count"].sum()) / max(self.words, 1)

    def summary(self, groups: int = 15) -> pl.DataFrame:
        """The first groups, as a table to print. Columns for which the corpus has no data are left out."""
        rows = self.table.filter(pl.col("group").rle_id() < groups)
        dialect = pl.format("{} {}", *map(pl.element().struct.field, ("dialect", "count")))
        rows = rows.with_columns(
            pl.when(pl.col("group").is_first_distinct()).then("group"),
            pl.col("dialects").list.eval(dialect).list.join(", "),
            pl.col("example").str.slice(0, _EXAMPLE_LENGTH),
        )
        unknown = ["speakers", "speakers_of_both"] if not rows["speakers"].sum() else []
        unknown += ["dialects"] if rows["dialects"].is_null().all() else []
        return rows.drop(unknown).rename(lambda name: name.replace("_", " "))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        groups = [
            {"commonest": name, "spellings": rows.drop("group").to_dicts()}
            for (name,), rows in self.table.group_by("group", maintain_order=True)
        ]
        return {
            "policy": self.policy.name,
            "words": self.words,
            "minority_share": self.minority_share,
            "groups": groups,
        }

    def draft(self) -> str:
        """The text of a policy file that replaces the rarer spellings. A comment on each line gives the evidence."""
        lines = [f"# {line}" for line in textwrap.wrap(_DRAFT_NOTE, 100)]
        name = "spelling-draft/v1"
        if self.policy.name in FINGERPRINTS:
            lines += [f"format = {FORMAT}", f'name = "{name}"', f'extends = "{self.policy.name}"']
        else:
            own = self.policy.extend(name)
            lines.append(own.to_toml().replace(f'fingerprint = "{own.fingerprint}"\n', "", 1).rstrip())
        step = ["[[steps]]", 'step = "words"', f'name = "spellings_{self.policy.fingerprint[:4]}"']
        step += [*self._place(), "[steps.map]"]
        rewrites = list(self._rewrites())
        if all(line.startswith("#") for line in rewrites):
            step = [f"# {line}" for line in step]  # a step with no words is refused
        return "\n".join([*lines, "", *step, *rewrites, ""])

    def _place(self) -> list[str]:
        """A file that extends nothing runs its steps in order, so the new step must be put before the final checks."""
        edits = [step.name for step in self.policy.steps if step.kind not in ("flag", "reject")]
        return [f"after = {_quoted(edits[-1])}"] if edits and self.policy.name not in FINGERPRINTS else []

    def _rewrites(self) -> Iterator[str]:
        counts = dict(self.table.select("spelling", "count").iter_rows())
        for row in self.minority.iter_rows(named=True):
            rewrite = f"{_quoted(row['spelling'])} = {_quoted(row['group'])}"
            evidence = f"{row['count']:,} against {counts[row['group']]:,}: {_quoted(row['example'][:_EXAMPLE_LENGTH])}"
            yield f"{'# ' * self._may_be_another_word(row)}{rewrite}  # {evidence}"

    def _may_be_another_word(self, row: dict[str, Any]) -> bool:
        everyone_has_both = row["speakers_of_both"] == row["speakers"] > 1
        has_tildes = declared_language(self.policy, self.language).tilde_vowels
        return everyone_has_both or ("accent" in row["differs_by"] and has_tildes)


def suggest(
    rows: pl.DataFrame | Column,
    policy: Policy | PathLike | None = None,
    *,
    language: str | None = None,
    min_count: int = 3,
) -> Spellings:
    """Find likely spelling variants. No text is changed, because two spellings may be different words.

    Args:
        rows: A list or a column of texts. Or a table with `raw_text` or `text`, and `speaker` and `dialect` where they
            are known, such as `corpus.table`.
        policy: The policy that is applied first, and that the draft extends. The default is the language's standard.
        language: The language whose `same_sounds` letters count as variants. The default is the policy's language.
        min_count: How often a spelling must occur to be listed.
    """
    policy = policy_files.standard_policy(language) if policy is None else policy_files.policy(policy)
    language = language or policy.language
    raw_texts, traits = _texts_and_traits(rows)
    texts = policy.label(raw_texts).with_columns(**traits).filter(pl.col("rejected").is_null()).select("text", *_TRAITS)
    counts = pl.concat(part["spelling"].value_counts() for part in _words(texts))
    counts = counts.group_by("spelling").agg(pl.col("count").cast(pl.Int64).sum())
    variants = _variants(counts.filter(pl.col("count") >= min_count), _foldings(declared_language(policy, language)))
    return Spellings(_with_evidence(variants, texts), int(counts["count"].sum()), policy, language)


def _texts_and_traits(rows: Any) -> tuple[pl.Series, dict[str, pl.Series | pl.Expr]]:
    traits: dict[str, pl.Series | pl.Expr] = dict.fromkeys(_TRAITS, pl.lit(None, pl.String))
    if not is_table(rows):
        return as_column(rows), traits
    names = column_names(rows)
    text = next((name for name in ("raw_text", "text") if name in names), None)
    if text is None:
        raise InputError("The table has no column `raw_text` or `text`. Pass the column that holds the transcripts.")
    for name in set(_TRAITS).intersection(names):
        traits[name] = pl.Series([None if is_missing(value) else str(value) for value in rows[name]], dtype=pl.String)
    return as_column(rows[text]), traits


def _quoted(text: str) -> str:
    """A TOML string on one line. JSON leaves only the delete character unescaped."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _words(texts: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """A row for each word, in batches, so that memory grows with the vocabulary and not with the corpus."""
    numbered = texts.with_row_index("row").select("row", *_TRAITS, spelling=pl.col("text").str.split(" "))
    for start in range(0, max(texts.height, 1), _ROWS_AT_ONCE):
        yield numbered.slice(start, _ROWS_AT_ONCE).explode("spelling").drop_nulls("spelling")


def _variants(counts: pl.DataFrame, foldings: dict[str, dict[str, str]]) -> pl.DataFrame:
    words = counts.filter(~pl.col("spelling").str.contains(r"\d")).with_columns(key=_folded("spelling", foldings))
    words = words.filter(pl.col("key").is_duplicated(), pl.col("key") != "")
    words = words.sort("count", "spelling", descending=[True, False])
    words = words.with_columns(
        group=pl.col("spelling").first().over("key"),
        minority=(pl.col("count").sum() - pl.col("count").max()).over("key"),
    )
    kinds = [
        pl.when(_folded("spelling", foldings, kind) != _folded("group", foldings, kind)).then(pl.lit(kind))
        for kind in foldings
    ]
    words = words.sort("minority", "group", descending=[True, False], maintain_order=True)
    return words.select(
        "group", "spelling", "count", differs_by=pl.concat_str(kinds, separator=", ", ignore_nulls=True)
    )


def _folded(column: str, foldings: dict[str, dict[str, str]], except_kind: str | None = None) -> pl.Expr:
    word = pl.col(column).str.normalize("NFD")
    for kind, replacements in foldings.items():
        for pattern, value in replacements.items() if kind != except_kind else ():
            word = word.str.replace_all(pattern, value.replace("$", "$$"))
    return word


def _foldings(language: Language) -> dict[str, dict[str, str]]:
    """Each way in which two spellings may differ, with the replacements that remove that difference."""
    same_sounds = {
        "/".join(group): {
            literal(normalize(other, "NFD")): normalize(first, "NFD")
            for other, first in language.sound_replacements.items()
            if other in group
        }
        for group in language.same_sounds
    }
    # A sound may be written with an accent or an apostrophe, so those are removed afterwards.
    return {
        **same_sounds,
        "apostrophe": {"'": ""},
        "hyphen": {"-": ""},
        "accent": {r"\p{M}": ""},
        "doubled letter": {f"{letter}{{2,}}": letter for letter in ascii_lowercase},
    }


def _with_evidence(variants: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
    uses = pl.concat(
        part.join(variants.select("group", "spelling"), on="spelling")
        .group_by("group", "spelling", *_TRAITS)
        .agg(pl.col("row").min(), uses=pl.len())
        for part in _words(texts)
    )
    has_commonest = (pl.col("spelling") == pl.col("group")).any().over("group", "speaker")
    speakers = pl.col("speaker").drop_nulls()
    by_spelling = (
        uses.with_columns(of_both=pl.when(has_commonest, pl.col("spelling") != pl.col("group")).then("speaker"))
        .group_by("spelling")
        .agg(
            pl.col("row").min(),
            speakers=speakers.n_unique(),
            speakers_of_both=pl.col("of_both").drop_nulls().n_unique(),
        )
    )
    dialects = (
        uses.drop_nulls("dialect")
        .group_by("spelling", "dialect")
        .agg(count=pl.col("uses").sum())
        .sort("dialect")
        .group_by("spelling")
        .agg(dialects=pl.struct("dialect", "count"))
    )
    table = variants.join(by_spelling, on="spelling", how="left", maintain_order="left")
    table = table.join(dialects, on="spelling", how="left", maintain_order="left")
    return table.with_columns(example=texts["text"].gather(table["row"])).drop("row")
