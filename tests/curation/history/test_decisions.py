"""Reviews, edits, rules and columns apply to every later build, and follow the audio."""

import json
import shutil
from dataclasses import replace

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from tests.changing_source import LONG, Recording, listen_to, numbers_in, save, save_spans, speakers
from tests.helpers import entries, manifest, manifests
from tests.remedies import follow
from tests.reviews.sheets import typed

ROWS = speakers(3)


def texts(out, recordings):
    return {each.number: each.text for each in listen_to(out, recordings)}


def renamed(recordings):
    """Each gets the id of another, and is saved as MP3."""
    return [replace(each, name=f"c{(each.number + 1) % len(recordings)}", form="mp3") for each in recordings]


@pytest.mark.parametrize("is_named_again", [False, True])
def test_decisions_follow_the_audio_when_ids_shift(build, out, tmp_path, is_named_again):
    rows = [Recording(1, "juma", name="juma/001"), Recording(2, "otieno", name="otieno/001")]
    reviews = typed(tmp_path / "round.csv", "001,correct,juma said this", "001~2,drop,")
    build(rows, reviews=reviews)
    rows.insert(0, Recording(3, "amina", name="amina/001"))
    build(rows, reviews=reviews if is_named_again else None)
    assert texts(out, rows) == {1: "juma said this", 3: " ".join(rows[0].words)}


@pytest.mark.slow
def test_decisions_hold_after_renames_and_an_absence_until_they_are_discarded(build, out, tmp_path):
    build(ROWS, reviews=typed(tmp_path / "round.csv", "c2,correct,new words", "c3,drop,"))
    before = texts(out, ROWS)
    (tmp_path / "round.csv").unlink()
    build([*ROWS[:2], *ROWS[4:]], discard="audio")
    assert "2 decisions (round.csv)" in repr(build(renamed(ROWS)))
    assert texts(out, ROWS) == before
    for discard in ("reviews", None):
        build(ROWS, discard=discard)
        assert texts(out, ROWS) == {each.number: " ".join(each.words) for each in ROWS}


@pytest.mark.slow
@pytest.mark.parametrize(("line", "is_kept"), [("c3,,amina", True), ("c3,,", False), ("c3,,Juma", False)])
def test_only_its_reviewer_removes_a_decision(build, out, tmp_path, line, is_kept):
    file, header = tmp_path / "round.csv", "id,decision,reviewer"
    build(ROWS, reviews=typed(file, "c2,drop,Amina", "c3,drop,Amina", header=header))
    for reviews in (typed(file, "c2,drop,Amina", line, header=header), None):
        build(ROWS, reviews=reviews)
        assert numbers_in(out, "train", ROWS) == ({3, 4, 5} if is_kept else {4, 5})


@pytest.mark.slow
def test_a_later_round_can_come_alone(build, out, tmp_path):
    build(ROWS, reviews=typed(tmp_path / "first.csv", "c2,correct,new words", "c3,quarantine,"))
    build(ROWS, reviews=typed(tmp_path / "second.csv", "c2,keep,2", "c3,keep,2", header="id,decision,round"))
    assert texts(out, ROWS)[2] == "new words"
    assert 3 in texts(out, ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("cap", [1.2, 3.2, None])
def test_a_dropped_piece_stays_out_under_another_cut(build, out, source, tmp_path, cap):
    rows = [*ROWS, Recording(9, "s2", seconds=LONG)]
    cutting = {"segment": True, "ctm": source.with_suffix(".ctm")}
    build(rows, max_duration=2.2, **cutting)
    dropped = next(each for each in listen_to(out, rows) if each.number == 9)
    build(rows, max_duration=2.2, reviews=typed(tmp_path / "round.csv", f"{dropped.id},drop,"), **cutting)
    built = build(rows, **{"max_duration": cap, **cutting} if cap else {})
    pieces = [each for each in listen_to(out, rows) if each.number == 9]
    assert all(each.start >= dropped.end - 0.05 for each in pieces)
    assert pieces or cap != 1.2
    assert "review" in entries(built, "drop").values()


@pytest.mark.slow
def test_a_python_rule_holds_when_the_first_command_is_run_again(build, out):
    build(ROWS)
    kc.open(out).drop(consent_withdrawn=pl.col("speaker") == "s2").export(out)
    assert "the rule consent_withdrawn" in repr(build(renamed(ROWS)))
    assert numbers_in(out, "train", ROWS) == {2, 3}
    grown = [*ROWS, Recording(9, "s2")]
    with pytest.raises(InputError, match="--drop 'consent_withdrawn=EXPRESSION'"):
        build(grown)
    assert "Replaced by a new definition" in repr(build(grown, drop={"consent_withdrawn": "speaker = 's2'"}))
    assert numbers_in(out, "train", grown) == {2, 3}


@pytest.mark.slow
def test_sql_rules_and_columns_apply_to_new_rows_until_they_are_discarded(build, out, source, cli):
    def named(recordings):
        return [replace(each, speaker=None, name=f"{each.speaker}_{each.number}") for each in recordings]

    options = [
        "--set",
        "speaker=split_part(id, '_', 1)",
        "--set",
        "letters=length(text)",
        "--drop",
        "wordy=letters > 40",
    ]
    assert cli("build", save(source, named(ROWS)), "-o", out, *options).status == 0
    grown = named(speakers(5))
    built = build(grown)
    assert entries(built, "drop") == {"s2_4": "wordy", "s4_9": "wordy"}
    assert {row["speaker"] for row in manifest(out)} == {"s1", "s2", "s3", "s4"}
    assert "the rule wordy; the columns speaker, letters" in repr(built)
    with pytest.raises(InputError, match=r"nothing called 'wordi' to discard.*wordy"):
        build(grown, discard="wordi")
    assert entries(kc.open(out).export(out, discard="wordy"), "drop") == {}
    assert entries(build(grown), "drop") == {}
    build(grown, discard="columns")
    assert {row.get("speaker") for row in manifest(out)} == {None}


@pytest.mark.slow
def test_strings_in_python_are_the_same_rules(build, out, source, tmp_path):
    built = build(ROWS, set={"letters": "length(text)"}, drop={"wordy": "letters > 40"})
    corpus = kc.scan(source).with_columns(letters="length(text)").drop(wordy="letters > 40")
    assert manifests(corpus.export(tmp_path / "notebook").out) == manifests(built.out)
    save(source, speakers(5))
    replayed = kc.build(source, tmp_path / "again", recipe=tmp_path / "notebook/recipe.toml", workers=1)
    assert entries(replayed, "drop") == {"c4": "wordy", "c9": "wordy"}


@pytest.mark.parametrize(
    "sql",
    [
        "id IN (SELECT id FROM read_csv('{file}'))",
        "id in (select/**/id from READ_CSV('{file}'))",
        "EXISTS(SELECT 1 FROM \"read_csv\"('{file}'))",
        "id IN (FROM read_csv('{file}'))",
        "id IN (SELECT id FROM '{file}')",
    ],
)
def test_a_rule_reads_no_file(build, write, sql):
    with pytest.raises(InputError, match="reads no file"):
        build(ROWS, drop={"mine": sql.format(file=write("ids.csv", "id\nc2\n"))})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("mine=duraton > 1", "no column 'duraton'"),
        ("mine=speaker = s1", "put text values in single quotes"),
        ("mine=duration >", "not an SQL expression"),
        ("mine=duration", "true-or-false"),
        ("duration > 1", "takes a name"),
    ],
)
def test_a_mistyped_rule_names_the_cause(cli, source, out, rule, message):
    outcome = cli("build", save(source, ROWS), "-o", out, "--drop", rule)
    assert (outcome.status, message in outcome.err) == (2, True)


def test_a_rule_may_have_the_words_of_a_query_in_a_string(build):
    assert entries(build(ROWS, drop={"mine": "text = 'select with' OR id = 'c2'"}), "drop") == {"c2": "mine"}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["open", "build"])
def test_edits_to_a_manifest_count_and_last(build, out, way):
    first, second, *others = manifest(build(ROWS).out)
    (out / "train.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in [first | {"text": "new words"}, *others])
    )
    built = kc.open(out).export(out) if way == "open" else build(ROWS)
    assert entries(built, "drop") == {second["id"]: "review"}
    assert not kc.verify(out).failed
    build(renamed(ROWS))
    assert (texts(out, ROWS)[2], numbers_in(out, "train", ROWS)) == ("new words", {2, 4, 5})
    build(ROWS, discard="edits")
    assert texts(out, ROWS) == {each.number: " ".join(each.words) for each in ROWS}


@pytest.mark.slow
def test_discarded_audio_leaves_the_cache(build, out):
    build(ROWS)
    names = {row["audio_filepath"].rpartition("/")[2] for row in manifest(out) if row["speaker"] == "s2"}
    build(ROWS[:4], discard="audio")
    assert len(names) == 2
    assert not names & {path.name for path in out.rglob("*")}


def test_an_opened_build_does_not_give_up_the_only_copies(build, out, source):
    before = manifests(build(ROWS).out)
    shutil.rmtree(source)
    with pytest.raises(InputError, match="the only audio of"):
        kc.open(out).sample(hours=2 / 3600).export(out)
    assert manifests(out) == before


def test_a_folder_of_reviews_is_not_told_as_carried_over(build, tmp_path):
    (tmp_path / "rounds").mkdir()
    typed(tmp_path / "rounds/one.csv", "c2,drop,")
    assert "Carried over" not in repr(build(ROWS, reviews=tmp_path / "rounds"))


@pytest.mark.slow
def test_a_review_does_not_lose_in_silence_to_repeated_edits(build, out, tmp_path):
    for text in ("one edit", "two edits", "three edits"):
        first, *others = manifest(build(ROWS).out)
        (out / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [first | {"text": text}, *others]))
    build(ROWS)
    for _ in range(2):
        assert build(ROWS, reviews=typed(tmp_path / "round.csv", "c2,drop,")).report["review_conflict"].count == 1
        assert 2 not in texts(out, ROWS)


@pytest.mark.slow
def test_an_older_copy_of_the_history_brings_back_nothing_that_was_replaced(build, out, tmp_path):
    for words, clip in (("old words", "c4"), ("new words", "c5")):
        build(ROWS, drop={"mine": f"id = '{clip}'"}, reviews=typed(tmp_path / "round.csv", f"c2,correct,{words}"))
        shutil.copytree(out, tmp_path / clip)
    assert entries(build(ROWS, splits_from=tmp_path / "c4"), "drop") == {"c5": "mine"}
    assert texts(out, ROWS)[2] == "new words"


@pytest.mark.slow
@pytest.mark.parametrize("column", ["team", "speaker"])
def test_a_rule_keeps_seeing_the_values_from_before_a_later_change(build, out, source, tmp_path, column):
    build(ROWS, set={"team": "speaker"}, drop={"mine": f"{column} = 's2'"})
    expected = manifests(kc.open(out).with_columns(**{column: "speaker || 'x'"}).export(out).out)
    assert manifests(build(ROWS).out) == expected
    assert manifests(kc.build(source, tmp_path / "again", recipe=out / "recipe.toml", workers=1).out) == expected
    assert numbers_in(out, "train", ROWS) == {2, 3}


WITH_NEW_SPEAKER_IDS = [replace(each, speaker=each.speaker + "x") for each in ROWS]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "later"),
    [
        ({"drop": {"mine": "speaker = 's2'"}}, WITH_NEW_SPEAKER_IDS),
        (
            {"drop": {"mine": "id IN ('c4', 'c5')"}},
            [replace(each, name=f"n{each.number}", form="mp3") for each in ROWS],
        ),
        ({"set": {"team": "speaker"}, "drop": {"mine": "team = 's2'"}}, WITH_NEW_SPEAKER_IDS),
    ],
)
def test_a_rename_cannot_bring_back_what_a_rule_dropped(build, out, source, tmp_path, options, later):
    before = manifests(build(ROWS, **options).out)
    for given in ({}, options):
        with pytest.raises(kc.BuildRefused, match="Your rule mine dropped 2 clips"):
            build(later, **given)
    assert manifests(out) == before
    with pytest.raises(kc.BuildRefused, match="Your rule mine dropped 2 clips"):
        kc.build(source, tmp_path / "new", splits_from=out, workers=1)


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"drop": {"mine": "speaker = 's2'"}}])
@pytest.mark.parametrize(("option", "in_train"), [("s2x", {2, 3}), ("FALSE", {2, 3, 4, 5})])
def test_each_remedy_for_a_renamed_speaker_works(build, out, source, cli, given, option, in_train):
    build(ROWS, drop={"mine": "speaker = 's2'"})
    with pytest.raises(kc.BuildRefused) as refusal:
        build(WITH_NEW_SPEAKER_IDS, **given)
    follow(str(refusal.value).replace("CONDITION", "speaker = 's2x'"), cli, source, out, having=option)
    assert "returned_rows" not in repr(build(WITH_NEW_SPEAKER_IDS))
    assert numbers_in(out, "train", ROWS) == in_train


@pytest.mark.slow
def test_a_clip_that_gets_its_missing_speaker_id_comes_back(build, out):
    build([*ROWS[:5], replace(ROWS[5], speaker=None)], drop={"no_speaker": "speaker IS NULL"})
    assert build(ROWS).report["returned_rows"].status == "warning"
    assert numbers_in(out, "train", ROWS) == {2, 3, 4, 5}


@pytest.mark.slow
def test_a_clip_that_a_correction_brings_back_is_reported(build, out, source, tmp_path, cli):
    build(ROWS, drop={"mine": "length(text) > 40"})
    finding = build(ROWS, reviews=typed(tmp_path / "round.csv", "c4,correct,few words here")).report["returned_rows"]
    assert (finding.status, finding.evidence["id"].to_list()) == ("warning", ["c4"])
    follow(finding.remedy.replace("CONDITION", "id = 'c4'"), cli, source, out)
    assert numbers_in(out, "train", ROWS) == {2, 3, 5}


@pytest.mark.slow
def test_a_column_cannot_be_discarded_under_a_rule_that_reads_it(build):
    build(ROWS, set={"letters": "length(text)"}, drop={"wordy": "letters > 40"})
    with pytest.raises(InputError, match="add --discard wordy too"):
        build(ROWS, discard="letters")
    assert entries(build(ROWS, discard=["letters", "wordy"]), "drop") == {}


@pytest.mark.slow
def test_a_python_rule_does_not_judge_a_span_that_grew(source, out):
    kc.scan(save_spans(source, [(0, 3), (3, 6), (6, 9)])).drop(mine=pl.col("span_start") == 6).export(out)
    with pytest.raises(InputError, match="The rule mine ran Python code"):
        kc.build(save_spans(source, [(0, 3), (3, 9)]), out, workers=1)
