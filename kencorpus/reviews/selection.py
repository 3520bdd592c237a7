"""Which clips to put before a reviewer, and why. Each kind is a queue, and the queues take turns."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import polars as pl
import xxhash

from kencorpus.audits.speech import SYMPTOMS
from kencorpus.curation.strata import stratum_columns
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.reasons import REASONS
from kencorpus.reviews import replay
from kencorpus.reviews.candidates import IS_KEPT
from kencorpus.schema import RECORDING

Kind = Literal["flagged", "dropped", "worst", "random", "balanced", "held"]
KINDS: tuple[str, ...] = get_args(Kind)
NAMED = "named"

_MEANINGS = {
    **{name: meaning for name, (_, meaning) in REASONS.items()},
    **{name: symptom.meaning for name, symptom in SYMPTOMS.items()},
    "label_mismatch": "the text may not fit the audio",
    "shifted_labels": "the text of a nearby row fits better",
    "digits": "the text has digits in place of the words that were said",
    "spoken_symbol": "the text has a symbol in place of the words that were said",
    "short_label": "the text is very short",
    "foreign_text": "the text seems to be in another language",
    "loop": "the text repeats itself",
    "lost_letter": "a letter seems to be lost",
    "long_pause": "the words `long pause` may be a note and not speech",
    "misplaced_apostrophe": "an apostrophe may be in the wrong place",
    "outside_alphabet": "a letter is not in the alphabet",
    replay.OUTDATED: "it has changed since it was last reviewed",
}


def checked_kinds(pick: str | Sequence[str] | None, has_hypotheses: bool) -> list[str]:
    given = [pick] if isinstance(pick, str) else pick or []
    kinds = list(dict.fromkeys(kind.strip().lower() for each in given for kind in each.split(",")))
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"Cannot pick {unknown[0]!r}. Choose from: {', '.join(KINDS)}.")
    if "worst" in kinds and not has_hypotheses:
        raise InputError("The worst clips are found from a recognizer's output. Give it with --hypotheses.")
    return kinds


def named(rows: pl.DataFrame, ids: Sequence[str]) -> pl.DataFrame:
    wanted = pl.DataFrame({"id": list(dict.fromkeys(ids))}, {"id": pl.String})
    if absent := wanted.join(rows, on="id", how="anti")["id"].to_list():
        raise InputError(f"There is no clip with audio for {name_some(absent)}. `kencorpus why` tells of each id.")
    found = rows.join(wanted, on="id", maintain_order="right")
    return found.with_columns(chosen_as=pl.lit(NAMED), why=pl.lit("Asked for by name."))


def choose(rows: pl.DataFrame, kinds: Sequence[str], count: int, balance_by: str | None, seed: int) -> pl.DataFrame:
    """`count` rows or all there are, with `chosen_as` and `why`. With one seed, a larger choice starts as a smaller."""
    lots = [xxhash.xxh3_64_intdigest(f"{seed}:{clip}".encode()) for clip in rows["id"]]
    rows = rows.sort(pl.Series(lots, dtype=pl.UInt64))
    kept = rows.filter(IS_KEPT, ~pl.col("is_reviewed") | pl.col("flags").list.contains(replay.OUTDATED))
    queues = {
        "flagged": _flagged(kept),
        "dropped": _dropped(rows),
        "worst": _worst(kept),
        "random": kept.select("id", why=pl.lit("Drawn at random.")),
        "balanced": _balanced(kept, stratum_columns(rows, balance_by or _default_balance(rows, kinds))),
        "held": rows.filter("is_held").select("id", why="Held back for a second opinion: " + pl.col("review_note")),
    }
    chosen = _take_turns({kind: queues[kind].iter_rows() for kind in kinds or KINDS}, count)
    frame = pl.DataFrame(chosen, dict.fromkeys(("id", "chosen_as", "why"), pl.String), orient="row")
    return _with_rivals(rows.join(frame, on="id", maintain_order="right"), rows, count)


def _with_rivals(chosen: pl.DataFrame, rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """The clips that give one recording different labels come one after another, to be judged together."""
    chosen = chosen.with_row_index("_place")
    in_conflict = pl.col("conflict").is_not_null()
    places = chosen.filter(in_conflict).group_by(_recording=RECORDING).agg(pl.col("_place", "chosen_as").first())
    rivals = (
        rows.filter(in_conflict).with_columns(_recording=RECORDING).join(places, "_recording", maintain_order="left")
    )
    why = pl.lit("One recording has two labels. Keep or correct the one that fits, and drop the other.")
    rivals = rivals.with_columns(why=why).select(chosen.columns)
    joined = pl.concat([chosen.filter(~in_conflict), rivals]).sort("_place", maintain_order=True)
    # The end of the page parts no rivals, unless they are all that it has.
    ends = joined.with_row_index("_row").select(pl.col("_row").max().over("_place")).to_series()
    return joined.filter((ends < count) | (pl.col("_place") == 0)).head(count).drop("_place")


def _default_balance(rows: pl.DataFrame, kinds: Sequence[str]) -> list[str]:
    return ["domain"] if "balanced" in kinds or rows["domain"].is_not_null().any() else []


def _take_turns(queues: dict[str, Iterator[tuple[Any, ...]]], count: int) -> list[tuple[str, str, str]]:
    chosen: dict[str, tuple[str, str, str]] = {}
    while queues and len(chosen) < count:
        for kind, queue in list(queues.items()):
            if entry := next((entry for entry in queue if entry[0] not in chosen), None):
                chosen[entry[0]] = (entry[0], kind, entry[1])
            else:
                del queues[kind]
    return list(chosen.values())[:count]


def _in_turn(rows: pl.DataFrame, *groups: str) -> pl.DataFrame:
    """One row of each group, then a second of each, so that a common group cannot crowd out a rare one."""
    return rows.sort(pl.int_range(pl.len()).over(groups), maintain_order=True)


def _in_words(code: pl.Expr) -> pl.Expr:
    return code.replace_strict(_MEANINGS, default=code.str.replace_all("_", " "))


def _flagged(kept: pl.DataFrame) -> pl.DataFrame:
    rows = kept.filter(pl.col("flags").list.len() > 0)
    rows = rows.with_columns(why="Flagged: " + pl.col("flags").list.eval(_in_words(pl.element())).list.join("; ") + ".")
    # A text that does not fit its audio is the gravest flag, so those come first, from the worst down.
    misfits = rows.filter(pl.col("flags").list.contains("label_mismatch"))
    misfits = misfits.sort("misfit", descending=True, nulls_last=True, maintain_order=True)
    others = _in_turn(rows.explode("flags"), "flags")
    return pl.concat([queue.select("id", "why") for queue in (misfits, others)])


def _dropped(rows: pl.DataFrame) -> pl.DataFrame:
    # A text that is ready to accept takes the least work, so those come first.
    rows = rows.filter("is_recoverable").sort(pl.col("suggested_text").is_null(), maintain_order=True)
    queue = _in_turn(rows, "reason")
    return queue.select("id", why="Left out: " + _in_words(pl.col("reason")) + ".")


def _worst(kept: pl.DataFrame) -> pl.DataFrame:
    queue = kept.filter(pl.col("errors") > 0).sort("badness", descending=True, maintain_order=True)
    why = pl.format("Among the recognizer's worst. Word errors: {}; words in the label: {}.", "errors", "words")
    return queue.select("id", why=why)


def _balanced(kept: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    if not columns:
        return kept.clear().select("id", why=pl.lit(""))
    group = pl.concat_str((pl.col(name).cast(pl.String).fill_null("unknown") for name in columns), separator=", ")
    # Drawn from the far end, so that the random queue keeps its own clips.
    queue = _in_turn(kept.reverse(), *columns)
    return queue.select("id", why=f"Drawn so that each {' and '.join(columns)} is heard: " + group + ".")
