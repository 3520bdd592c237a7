"""New splits that share no speaker, and that keep the speakers of earlier builds where they were.

Sentences that are read in several splits, and what it costs to keep each in one.
"""

from typing import NamedTuple

import polars as pl

from kencorpus.audits.by_language import merged
from kencorpus.curation.history import RESPLIT, KnownSplits
from kencorpus.curation.rules import apply_rules, survivors, uncut
from kencorpus.curation.splits.assignment import Dealer, share_of
from kencorpus.curation.splits.sampling import stratum_columns
from kencorpus.errors import counted
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.schema import LANGUAGE, RECORDING, TRAIN, held_out_rank
from kencorpus.ledgers.settings import Draw, Rules
from kencorpus.reports import Finding, Status


def share_out(rows: pl.DataFrame, dealer: Dealer, known: KnownSplits) -> tuple[pl.DataFrame, Finding]:
    """For new splits: give each sentence to one of its splits, so that they keep their shares."""
    is_shared = pl.col("split").n_unique().over("text") > 1
    home = pl.when(is_shared).then(known.sentence_homes(rows)).otherwise("split")
    rows = rows.with_columns(_group="text", _home=home)
    dealt = pl.col("text").replace_strict(dealer.place_sentences(rows), default=None, return_dtype=pl.String)
    rows = rows.with_columns(pl.coalesce("_home", dealt))
    return _dropped(rows.filter(pl.col("split") != pl.col("_home")), rows)


def drop_from_train(rows: pl.DataFrame) -> tuple[pl.DataFrame, Finding]:
    """For a source's own splits, whose held-out rows must all stay."""
    held_out = rows.filter(pl.col("split") != TRAIN).sort(-held_out_rank(pl.col("split")), "split")
    homes = held_out.select("text", _home="split").unique("text", keep="first")
    return _dropped(rows.filter(split=TRAIN).join(homes, on="text", maintain_order="left"), rows)


def _dropped(lost: pl.DataFrame, rows: pl.DataFrame) -> tuple[pl.DataFrame, Finding]:
    drops = decide(lost, "drop", "text_overlap", detail=pl.format("the sentence is kept in {}", "_home"))
    message = f"Keeping sentences apart cost {counted(lost.height, 'row')}, {share_of(lost, rows):.1%} of the hours."
    evidence = lost.select("id", "split", "duration", "text")
    status: Status = "warning" if lost.height else "passed"
    return drops, Finding("prompt_cost", status, lost.height, message, evidence=evidence)


KEPT_SPLITS = "kept_splits"

_NO_SPEAKERS = Finding(
    "split_speakers",
    "warning",
    1,
    "There are no speaker ids, so clips were dealt to the splits one by one, and the splits may share speakers.",
    "Add a speaker column for scores that hold for new voices.",
)


class Placed(NamedTuple):
    clips: pl.DataFrame
    decisions: Decisions
    findings: list[Finding]


def resplit(clips: pl.DataFrame, decisions: Decisions, rules: Rules, draw: Draw, known: KnownSplits) -> Placed:
    """Deal the speakers that are not `known`, within each language."""
    # A row of unknown speaker could be anyone's, so it is never held out while others are known.
    has_speakers = pl.col("speaker").is_not_null().any().over(LANGUAGE)
    rows = clips.with_columns(_group=pl.when(has_speakers).then("speaker").otherwise(RECORDING))
    weighed = _weighed(rows, decisions)
    dealers = _dealers(weighed, draw)
    fresh = _deal(rows, weighed, pl.repeat(None, rows.height, dtype=pl.String, eager=True), dealers, rules)
    splits = _deal(rows, weighed, known.homes(rows), dealers, rules) if known.table.height else fresh

    clips, decisions = _moved(clips, decisions.without("prompts"), rules, splits, RESPLIT)
    findings = _cost_of_a_new_draw(clips.with_columns(_fresh=fresh), decisions)
    if draw.disjoint_prompts:
        kept = survivors(clips, decisions)
        dealer = Dealer(draw.targets, stratum_columns(kept, draw.stratify), draw.seed)
        drops, cost = share_out(kept, dealer, known)
        decisions = decisions.add("prompts", drops)
        findings.append(cost)
    return Placed(clips, decisions, [*findings, *_judged(survivors(clips, decisions), dealers)])


def keep_held_out(clips: pl.DataFrame, decisions: Decisions, rules: Rules, known: KnownSplits) -> Placed:
    """Keep the source's splits, except where it now gives a less held-out one to what `known` holds out."""
    homes = known.forsaken_homes(clips)
    lifted = clips.select("id", source="split", kept_in=homes).drop_nulls("kept_in")
    if lifted.is_empty():
        return Placed(clips, decisions, [])
    message = f"The source now holds out {counted(lifted.height, 'row')} less than an earlier build did, so they stay."
    remedy = "--redraw takes the source's splits, after which earlier scores cannot be compared."
    finding = Finding(KEPT_SPLITS, "warning", lifted.height, message, remedy, lifted)
    return Placed(*_moved(clips, decisions, rules, homes.fill_null(clips["split"]), "kept_split"), [finding])


def _weighed(rows: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """The rows that decide a draw: each recording that the source transcribes, whatever policies and reviews say."""
    corrections = decisions.frame.filter(step="reviews", action="edit")
    as_published = pl.col("id").replace_strict(corrections["id"], corrections["before"], default=pl.col("raw_text"))
    out = decisions.drops().filter(pl.col("step").is_in(["audio", "user", "sample"]))
    rows = uncut(rows).filter(as_published.str.contains(r"\S")).join(out, on="id", how="anti")
    return rows.sort("id").filter(pl.struct(RECORDING, "parent_offset").is_first_distinct())


def _dealers(weighed: pl.DataFrame, draw: Draw) -> dict[str, Dealer]:
    """The smallest language comes first, as it has the least choice of the speakers that it shares with others."""
    asked = stratum_columns(weighed, draw.stratify)
    sizes = weighed.group_by(LANGUAGE).len().sort("len", "language")
    return {language: Dealer(draw.targets, asked, draw.seed) for language in sizes["language"]}


def _deal(
    rows: pl.DataFrame, weighed: pl.DataFrame, known: pl.Series, dealers: dict[str, Dealer], rules: Rules
) -> pl.Series:
    """Each row's split. A group with rows that are known in several splits goes to the most held-out."""
    rows = rows.with_columns(_known=known)
    settled = rows.drop_nulls(["_group", "_known"]).sort(held_out_rank(pl.col("_known")), "_known")
    homes = dict(settled.select("_group", "_known").unique("_group", keep="last").iter_rows())
    weighed = weighed.join(rows.select("id", "_known"), on="id", maintain_order="left")

    def home() -> pl.Expr:
        of_its_group = pl.col("_group").replace_strict(homes, default=None, return_dtype=pl.String)
        return pl.when(pl.col("_group").is_null()).then(pl.col("_known").fill_null(TRAIN)).otherwise(of_its_group)

    for language, dealer in dealers.items():
        homes |= dealer.place_speakers(weighed.filter(language == LANGUAGE).with_columns(_home=home()), rules)
    return rows.select(home().fill_null(TRAIN)).to_series()


def _moved(
    clips: pl.DataFrame, decisions: Decisions, rules: Rules, splits: pl.Series, reason: str
) -> tuple[pl.DataFrame, Decisions]:
    """The moves from the source's splits take the place of any earlier ones, and the rules are applied afresh."""
    earlier = decisions.frame.filter(step=RESPLIT)
    origins = (
        pl.col(key).replace_strict(earlier["id"], earlier["before"], default=None) for key in ("id", "parent_id")
    )
    rows = clips.with_columns(_from=pl.coalesce(*origins, "split"), split=splits)
    changed = rows.filter(pl.col("split") != pl.col("_from"))
    moves = decide(changed, "move", reason, before=pl.col("_from"), after=pl.col("split"))
    clips = rows.drop("_from")
    return clips, apply_rules(clips, decisions.without("copies").redo(RESPLIT, moves), rules)


def _cost_of_a_new_draw(clips: pl.DataFrame, decisions: Decisions) -> list[Finding]:
    """Nothing if a new draw would be the same, so that a rerun writes the bytes that the first run did."""
    rows = survivors(clips, decisions)
    moved = rows.filter(pl.col("split") != pl.col("_fresh"))
    if moved.is_empty():
        return []
    held_out = [some.filter(pl.col("split") != TRAIN).height for some in (moved, rows)]
    message = (
        "Known speakers and recordings keep the splits of an earlier build, whatever the seed and shares. "
        f"A new draw (--redraw) would move {counted(moved.height, 'row')}, {held_out[0]:,} of the {held_out[1]:,} "
        "held-out ones among them, and earlier scores could not be compared."
    )
    return [Finding(KEPT_SPLITS, "passed", moved.height, message)]


def _judged(kept: pl.DataFrame, dealers: dict[str, Dealer]) -> list[Finding]:
    parts = {language: kept.filter(language == LANGUAGE) for language in sorted(dealers)}
    nameless = {language: _NO_SPEAKERS for language, rows in parts.items() if rows["speaker"].is_null().all()}
    targets = {language: dealers[language].judge(rows) for language, rows in parts.items()}
    if len(parts) == 1:
        return [*nameless.values(), *targets.values()]
    return [merged(findings) for findings in (nameless, targets) if findings]
