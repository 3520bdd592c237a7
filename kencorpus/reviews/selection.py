"""Which clips of a build to put before a reviewer, and why. Each kind is a queue, and the queues take turns."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import polars as pl
import xxhash

from kencorpus.audits.audio import SYMPTOMS
from kencorpus.audits.label_fit import SHIFTED
from kencorpus.audits.leakage import WHOLE_RECORDING
from kencorpus.curation.reviews import replay
from kencorpus.curation.reviews.sample import RANDOM
from kencorpus.curation.splits.sampling import stratum_columns
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.decisions import CONFLICTING_LABELS, REASONS, Rank, rank_of
from kencorpus.ledgers.schema import DUPLICATE_ID_SUFFIX, RECORDING, UNKNOWN_LANGUAGE
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.ledgers.suspect_words import SUSPECT_WORD
from kencorpus.normalizers.restoring import RESTORABLE
from kencorpus.reviews.marking import suspect_words
from kencorpus.scoring import score
from kencorpus.scoring.inputs import Texts
from kencorpus.scoring.pairs import read_pairs

IS_KEPT = pl.col("outcome") == "kept"
# Letters seem to be missing from the text, and can be proposed.
IS_RESTORABLE = pl.col("reason").is_in(RESTORABLE).fill_null(False) | (
    pl.col("flags").list.eval(pl.element().is_in(RESTORABLE)).list.any()
)

_BEYOND_A_CORRECTION = (Rank.ROW, Rank.AUDIO, Rank.COPY, Rank.LEAK, Rank.NOT_SAMPLED)
# Added to each label's length, so that one wrong word in a tiny clip does not outrank a wholly wrong sentence.
_DAMPING_CHARACTERS = 10
_MOST_RIVALS = 4
_SUSPECT_SCORE = pl.col("suspect").struct.field("score")

Kind = Literal["flagged", "suspect", "restorable", "dropped", "worst", "random", "balanced", "held"]
_KINDS: tuple[str, ...] = get_args(Kind)
_NAMED = "named"

_MEANINGS = {
    **{name: meaning for name, (_, meaning) in REASONS.items()},
    **{name: symptom.meaning for name, symptom in SYMPTOMS.items()},
    "label_mismatch": "the text may not fit the audio",
    "shifted_labels": "the text of a nearby clip fits better",
    SUSPECT_WORD: "one word may be wrong, missing or extra",
    "digits": "the text has digits in place of the words that were said",
    "spoken_symbol": "the text has a symbol in place of the words that were said",
    "short_label": "the text is very short",
    "foreign_text": "the text seems to be in another language",
    "loop": "the text repeats itself",
    "lost_letter": "a letter seems to be missing",
    "missing_tildes": "the text seems to be typed without the marks on ĩ and ũ",
    "long_pause": "the words “long pause” may be a note and not speech",
    "misplaced_apostrophe": "an apostrophe may be in the wrong place",
    "outside_alphabet": "a letter is not in the alphabet",
    replay.OUTDATED: "it has changed since it was last reviewed",
    replay.NOTE: "a reviewer wrote a note about it and did not decide",
}


def candidates(ledger: Ledger, settings: BuildSettings) -> pl.DataFrame:
    """Clips with sound, with `flags`, `is_reviewed`, `is_held`, `needs_text`, `is_recoverable` and `review_note`.

    `conflict` describes another label that the clip's recording has. `suggested_text` is a nearby row's, which fits it.
    `proposals` are reviewers' corrections that were not used, and `rivals` the other clips of a `conflict`.
    `suspect` is a word that does not fit the sound.
    """
    reason = pl.col("reason")
    action = pl.col("action")
    is_review = reason.is_in([replay.REASON, replay.KEPT, replay.PROPOSAL])
    # Of the others, only the policy's rejections carry a text: the label that it made.
    offers_text = reason.is_in([SHIFTED, replay.PROPOSAL])
    facts = ledger.table.group_by("id").agg(
        flags=reason.filter(action == "flag", ~is_review).unique(maintain_order=True),
        is_reviewed=is_review.any(),
        is_held=reason.is_in([replay.QUARANTINED, replay.CONFLICT]).any(),
        review_note=pl.col("detail").filter(reason == replay.REASON, action != "edit").first(),
        conflict=pl.col("detail").filter(reason == CONFLICTING_LABELS).first(),
        needs_text=(action.is_in(["drop", "flag"]) & pl.col("after").is_not_null() & ~offers_text).any(),
        proposals=pl.struct(source="detail", text="after").filter(reason == replay.PROPOSAL),
        suggested_text=pl.col("after").filter(reason == SHIFTED).first(),
        _is_blocked=(reason.is_in(_obstacles(settings)) | ((reason == replay.REASON) & (action != "edit"))).any(),
    )
    rows = ledger.outcomes.filter(pl.col("audio_fault").is_null()).join(facts, "id", "left", maintain_order="left")
    rows = rows.with_columns(pl.col("flags").fill_null([]), pl.selectors.boolean().fill_null(False))
    rows = rows.join(_rivals(rows), "id", "left", maintain_order="left")
    rows = rows.join(suspect_words(ledger), "id", "left", maintain_order="left")
    is_doubted_piece = (pl.col("outcome") == "dropped") & pl.col("parent_id").is_not_null()
    is_doubted_label = reason.is_in([CONFLICTING_LABELS, "label_mismatch"]).fill_null(False)
    can_be_settled = pl.col("needs_text") | is_doubted_piece | is_doubted_label
    is_recoverable = can_be_settled & ~pl.col("_is_blocked") & ~_would_leak(settings)
    return rows.with_columns(
        shares_its_name=pl.col("audio_hash").n_unique().over(pl.col("id").str.replace(DUPLICATE_ID_SUFFIX, "")) > 1,
        is_recoverable=is_recoverable & (pl.col("outcome") == "dropped"),
        needs_text=pl.col("needs_text") | (is_doubted_piece & (rank_of(reason) == int(Rank.TEXT))),
    ).drop("_is_blocked")


def hypothesis_scores(build: StoredBuild, hypotheses: Texts | None) -> pl.DataFrame:
    """Each transcribed clip's `hypothesis`, and for those in a manifest its word `errors` and `badness`."""
    columns = {"id": pl.String, "hypothesis": pl.String, "errors": pl.Int64, "badness": pl.Float64}
    if hypotheses is None:
        return pl.DataFrame(schema=columns)
    clips = build.ledger.outcomes.select(
        "id", "outcome", "language", reference="raw_text", path=pl.coalesce("audio_filepath", "id")
    )
    matched = read_pairs(clips.select("id", "path", reference=pl.lit("")), hypotheses, "empty", None, None)
    transcribed = clips.with_columns(matched.table["hypothesis"]).drop_nulls("hypothesis")
    scorable = transcribed.filter(IS_KEPT).select("id", "language", "reference", "hypothesis")
    if scorable.is_empty():
        return pl.concat([pl.DataFrame(schema=columns), transcribed.select("id", "hypothesis")], how="diagonal")
    badness = pl.col("character_errors") / (pl.col("characters") + _DAMPING_CHARACTERS)
    built = build.policies()
    policies = {language: built.of(language) for language in scorable["language"].fill_null(UNKNOWN_LANGUAGE).unique()}
    counts = score(scorable, policy=policies).counts.select("id", "errors", badness=badness)
    return transcribed.select("id", "hypothesis").join(counts, "id", "left")


def checked_kinds(pick: str | Sequence[str] | None, has_hypotheses: bool) -> list[str]:
    given = [pick] if isinstance(pick, str) else pick or []
    kinds = list(dict.fromkeys(kind.strip().lower() for each in given for kind in each.split(",")))
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise InputError(f"Cannot pick {unknown[0]!r}. Choose one of: {', '.join(_KINDS)}.")
    if "worst" in kinds and not has_hypotheses:
        raise InputError("To pick the worst clips, kencorpus needs a recognizer's output. Add --hypotheses FILE.")
    return kinds


def named(rows: pl.DataFrame, ids: Sequence[str]) -> pl.DataFrame:
    wanted = pl.DataFrame({"id": list(dict.fromkeys(ids))}, {"id": pl.String})
    if absent := wanted.join(rows, on="id", how="anti")["id"].to_list():
        raise InputError(
            f"There is no clip with audio for {name_some(absent)}. "
            "To see what happened to a clip, run `kencorpus why OUT CLIP_ID`."
        )
    found = rows.join(wanted, on="id", maintain_order="right")
    return found.with_columns(
        chosen_as=pl.lit(_NAMED), why=pl.lit("The person who made this page chose this clip."), place_in_draw=None
    )


def choose(rows: pl.DataFrame, kinds: Sequence[str], count: int, balance_by: str | None, seed: int) -> pl.DataFrame:
    """`count` rows or all there are, with `chosen_as` and `why`. With one seed, a larger choice starts as a smaller.

    The rows that make up a random sample have their `place_in_draw`.
    """
    # Earlier pages took the flagged or older clips from the start of their order, so a sample needs a new order.
    reviewed = int(rows["is_reviewed"].sum())
    random_keys = [xxhash.xxh3_64_intdigest(f"{seed}:{clip}".encode(), seed=reviewed) for clip in rows["id"]]
    rows = rows.sort(pl.Series(random_keys, dtype=pl.UInt64))
    kept = rows.filter(IS_KEPT, ~pl.col("is_reviewed") | pl.col("flags").list.contains(replay.OUTDATED))
    default_balance = ["domain"] if "balanced" in kinds or rows["domain"].is_not_null().any() else []
    flagged, dropped = _flagged(kept), _dropped(rows)
    restorable = rows.filter(IS_RESTORABLE).select("id")
    queues = {
        "flagged": flagged,
        "suspect": _suspects(kept),
        "restorable": restorable.join(pl.concat([flagged, dropped]), on="id", maintain_order="left"),
        "dropped": dropped,
        "worst": _worst(kept),
        RANDOM: kept.select("id", why=pl.lit("This clip was chosen at random.")),
        "balanced": _balanced(kept, stratum_columns(rows, balance_by or default_balance)),
        "held": rows.filter("is_held").select("id", why="This clip needs a second opinion: " + pl.col("review_note")),
    }
    chosen = _take_turns({kind: queues[kind].iter_rows() for kind in kinds or _KINDS}, count)
    frame = pl.DataFrame(chosen, dict.fromkeys(("id", "chosen_as", "why"), pl.String), orient="row")
    page = _with_rivals(rows.join(frame, on="id", maintain_order="right"), rows, count)
    return page.join(
        _random_sample(queues[RANDOM], page, RANDOM in (kinds or _KINDS)), "id", "left", maintain_order="left"
    )


def _random_sample(queue: pl.DataFrame, page: pl.DataFrame, is_wanted: bool) -> pl.DataFrame:
    """The start of the random queue that is on the page.

    It includes the clips that another kind took first, for a sample without the flagged ones would look too good.
    """
    is_on_page = pl.col("id").is_in(page["id"].implode()) & is_wanted
    return queue.select("id").with_row_index("place_in_draw").filter(is_on_page.cum_min())


def _rivals(rows: pl.DataFrame) -> pl.DataFrame:
    labelled = rows.drop_nulls("conflict").select("id", "text", "raw_text", recording=RECORDING)
    labels = labelled.unique(["recording", "text"], keep="first", maintain_order=True)
    labels = labels.group_by("recording", maintain_order=True).head(_MOST_RIVALS + 1)
    pairs = labelled.join(labels, "recording", maintain_order="left_right").filter(
        pl.col("text") != pl.col("text_right")
    )
    return pairs.group_by("id").agg(rivals=pl.struct(source="id_right", text="raw_text_right").head(_MOST_RIVALS))


def _obstacles(settings: BuildSettings) -> list[str]:
    """Faults that would keep a row out whatever its text."""
    faults = [name for name, (rank, _) in REASONS.items() if rank in _BEYOND_A_CORRECTION]
    return [*faults, "over_limit", "too_long", *(rule.qualified_reason for rule in settings.drop)]


def _would_leak(settings: BuildSettings) -> pl.Expr:
    """Leak rules look only at valid rows, so the ledger does not say this of a row dropped for its text."""
    is_copy = IS_KEPT.any().over(WHOLE_RECORDING)
    if settings.resplit or settings.rules.speaker_overlap == "allow":
        return is_copy
    kept_elsewhere = IS_KEPT.sum().over("speaker") > IS_KEPT.sum().over("speaker", "split")
    return is_copy | (pl.col("speaker").is_not_null() & kept_elsewhere)


def _with_rivals(chosen: pl.DataFrame, rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """The clips that give one recording different labels come one after another, to be judged together."""
    chosen = chosen.with_row_index("_place")
    in_conflict = pl.col("conflict").is_not_null()
    places = chosen.filter(in_conflict).group_by(_recording=RECORDING).agg(pl.col("_place", "chosen_as").first())
    rivals = (
        rows.filter(in_conflict).with_columns(_recording=RECORDING).join(places, "_recording", maintain_order="left")
    )
    why = pl.lit("This recording has more than one text. Keep or correct the right one, and drop the others.")
    rivals = rivals.with_columns(why=why).select(chosen.columns)
    joined = pl.concat([chosen.filter(~in_conflict), rivals]).sort("_place", maintain_order=True)
    # A group of rivals that does not fit on the page is left out whole, unless it is the only one.
    ends = joined.with_row_index("_row").select(pl.col("_row").max().over("_place")).to_series()
    return joined.filter((ends < count) | (pl.col("_place") == 0)).head(count).drop("_place")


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
    reasons = pl.col("flags").list.eval(_in_words(pl.element())).list.join("; ")
    rows = rows.with_columns(why="Please check this clip: " + reasons + ".")
    # A text that does not fit its audio is the most serious flag, so those come first, from the worst down.
    misfits = rows.filter(pl.col("flags").list.contains("label_mismatch"))
    misfits = misfits.sort(-pl.col("misfit"), nulls_last=True, maintain_order=True)
    # The suspect words take their turns from the worst down.
    # The scores are negated, as a descending sort of only nulls reverses the rows in Polars 1.38.
    rank = pl.when(pl.col("flags") == SUSPECT_WORD).then(-_SUSPECT_SCORE)
    others = _in_turn(rows.explode("flags").sort(rank, nulls_last=True, maintain_order=True), "flags")
    return pl.concat([queue.select("id", "why") for queue in (misfits, others)])


def _suspects(kept: pl.DataFrame) -> pl.DataFrame:
    queue = kept.drop_nulls("suspect").sort(_SUSPECT_SCORE, descending=True, maintain_order=True)
    return queue.select("id", why=pl.lit(f"Please check this clip: {_MEANINGS[SUSPECT_WORD]}."))


def _dropped(rows: pl.DataFrame) -> pl.DataFrame:
    # A text that is ready to accept takes the least work, so those come first.
    rows = rows.filter("is_recoverable").sort(pl.col("suggested_text").is_null() & ~IS_RESTORABLE, maintain_order=True)
    queue = _in_turn(rows, "reason")
    return queue.select("id", why="This clip is not used now, because " + _in_words(pl.col("reason")) + ".")


def _worst(kept: pl.DataFrame) -> pl.DataFrame:
    queue = kept.filter(pl.col("errors") > 0).sort("badness", descending=True, maintain_order=True)
    why = pl.lit("This clip was chosen because a computer wrote different words for it.")
    return queue.select("id", why=why)


def _balanced(kept: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    if not columns:
        return kept.clear().select("id", why=pl.lit(""))
    group = pl.concat_str((pl.col(name).cast(pl.String).fill_null("unknown") for name in columns), separator=", ")
    # Drawn from the far end, so that the random queue keeps its own clips.
    queue = _in_turn(kept.reverse(), *columns)
    return queue.select("id", why=f"This clip was chosen to cover each {' and '.join(columns)}: " + group + ".")
