"""Plays a lab's years, and checks each build against a simple model of what was held out, decided and withdrawn.

The model knows which recording is which because it made them. KENCORPUS_SEQUENCES sets the length of the slow run.
"""

import contextlib
import io
import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import kencorpus as kc
from kencorpus.cli import main
from kencorpus.curation.history.record import History
from tests.changing_source import LONG, STEMS, Recording, listen_to, save
from tests.helpers import manifest

ROUTES = st.sampled_from(["command line", "scan"])
# A number from which an action makes its own choices, such as which clip to rename.
PICKS = st.integers(0, 10_000)


def one_of(choices, pick):
    return choices[pick % len(choices)]


def command(*arguments):
    """Returns the message of a refusal."""
    errors = io.StringIO()
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(errors),
        pytest.raises(SystemExit) as end,
    ):
        main([str(argument) for argument in arguments])
    return errors.getvalue() if end.value.code else None


class Lab(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.source = self.folder / "source"
        self.out = self.folder / "out"
        self.moves = 0
        self.recordings = []
        self.person = {}  # by recording
        self.shift = 0  # a person's speaker id is their number plus this
        self.absent = set()
        self.cap = None
        self.heard = []
        self.held_out = set()
        self.may_be_held_out = set()  # persons
        self.has_mixed_splits = False  # a new release gave other splits
        self.frozen = None
        self.rejected = []  # each a recording's number, a start and an end
        self.corrections = {}
        self.banned_stems = set()
        self.withdrawn = set()
        self.withdrawn_persons = set()
        self.withdrawn_ids = set()

    def teardown(self):
        shutil.rmtree(self.folder)

    @property
    def present(self):
        return [each for each in self.recordings if each.number not in self.absent]

    def record(self, person, split):
        """Every third recording is long. Short ones share their file names with other speakers'."""
        number = len(self.recordings)
        self.person[number] = person
        clips = list(self.person.values()).count(person)
        new = Recording(number, f"s{person + self.shift}", split, f"p{person}/take{clips}")
        self.recordings.append(replace(new, name=f"long{number}", seconds=LONG) if number % 3 == 2 else new)
        return self.recordings[-1]

    def recruit(self, split):
        person = len(set(self.person.values()))
        return [self.record(person, split) for _ in range(2)]

    @initialize(resplit=st.booleans())
    def first_build(self, resplit):
        for split in ("test", "validation", "train", "train", "train", "train"):
            self.recruit("train" if resplit else split)
        shares = {"train": 0.6, "validation": 0.2, "test": 0.2} if resplit else None
        kc.build(save(self.source, self.present), self.out, resplit=resplit, shares=shares, workers=1)
        self.check()

    def rebuild(self, route, *, reviews=None, drop=None, resplit=False, freeze_test=False):
        """Returns whether the build was made. Only a frozen test set may be the cause if it was not."""
        save(self.source, self.present)
        ctm = self.source.with_suffix(".ctm")
        cutting = self.cap and ctm.read_text()
        discard = ["audio"] if self.absent else []
        if route == "command line":
            options = ["--speaker-overlap", "drop", "--workers", 1, *(f"--discard={each}" for each in discard)]
            options += ["--segment", "--ctm", ctm, "--max-duration", self.cap] if cutting else []
            options += ["--reviews", reviews] if reviews else []
            options += [f"--drop={name}={sql}" for name, sql in (drop or {}).items()]
            options += ["--resplit"] * resplit + ["--freeze-test"] * freeze_test
            return self.is_made(command("build", self.source, "-o", self.out, *options))
        scanned = (kc.open(self.out) if route == "open" else kc.scan(self.source)).curate(speaker_overlap="drop")
        scanned = scanned.apply_reviews(reviews) if reviews else scanned
        scanned = scanned.resplit(seed=len(self.recordings)) if resplit else scanned
        scanned = scanned.segment(ctm=ctm, max_duration=self.cap) if cutting and route != "open" else scanned
        return self.export(scanned.drop(**drop or {}), self.out, discard=discard, freeze_test=freeze_test)

    def export(self, corpus, out, **options):
        try:
            corpus.export(out, **options)
        except kc.BuildRefused as refusal:
            return self.is_made(str(refusal))
        return True

    def is_made(self, refusal):
        causes = ["no training row", *(["the test set is frozen"] if self.frozen else [])]
        assert refusal is None or any(cause in " ".join(refusal.split()) for cause in causes), refusal
        return refusal is None

    def rebuild_or_undo(self, route, change):
        before = (list(self.recordings), set(self.absent), dict(self.person), self.shift, self.cap)
        change()
        if self.rebuild(route):
            self.check()
            return
        assert "no training row" in json.loads((self.out / "refused/build.json").read_text())["refusal"] or (
            self.frozen & self.absent - self.withdrawn
        ), "a frozen test set was not recognised"
        self.recordings, self.absent, self.person, self.shift, self.cap = before
        save(self.source, self.present)

    def check(self):
        self.heard = listen_to(self.out, self.recordings)
        self.held_out |= {each.number for each in self.heard if each.split != "train"}
        self.may_be_held_out |= {self.person[number] for number in self.held_out}
        self.may_be_held_out |= {self.person[each.number] for each in self.present if each.split != "train"}
        for each in self.heard:
            assert not (each.split == "train" and each.number in self.held_out), f"held out before: {each}"
            assert each.number not in self.withdrawn, f"withdrawn: {each}"
            assert one_of(STEMS, each.number) not in self.banned_stems, f"against a rule: {each}"
            for number, start, end in self.rejected:
                assert number != each.number or min(end, each.end) - max(start, each.start) < 0.1, f"rejected: {each}"
            words = self.corrections.get(each.number) or " ".join(self.recordings[each.number].words)
            assert each.text in words, f"wrong label: {each}"
        if self.frozen:
            test = {each.number for each in self.heard if each.split == "test"}
            assert test == self.frozen - self.withdrawn, "the frozen test set changed"
        assert set(self.expected()) <= {each.number for each in self.heard}, "a recording was lost with no cause"

    def expected(self):
        """The recordings that nothing could keep out."""
        unwanted = self.withdrawn | {number for number, _, _ in self.rejected}
        for each in self.present:
            is_ruled_out = each.number in unwanted or one_of(STEMS, each.number) in self.banned_stems
            # A new person under a withdrawn id cannot be told from the one who withdrew.
            is_doubtful = each.speaker in self.withdrawn_ids and each.number not in self.held_out
            may_be_late = self.person[each.number] in self.may_be_held_out and each.number not in self.held_out
            has_changed_sides = self.person[each.number] in self.may_be_held_out and self.has_mixed_splits
            if not (is_ruled_out or is_doubtful or may_be_late or has_changed_sides or self.has_shifted_ids_anew(each)):
                yield each.number

    def has_shifted_ids_anew(self, recording):
        """A new person may have the id of a frozen test speaker who is absent."""
        return bool(self.frozen and self.shift and self.absent) and recording.number >= 12

    @rule(route=ROUTES, split=st.sampled_from(["train", "train", "test"]), pick=PICKS)
    def add_a_batch(self, route, split, pick):
        def change():
            self.recruit(split)
            old = one_of(self.present, pick)
            new = self.record(self.person[old.number], old.split)
            if self.person[old.number] in self.withdrawn_persons:
                self.withdrawn.add(new.number)

        self.rebuild_or_undo(route, change)
        self.withdrawn &= set(range(len(self.recordings)))

    @rule(route=ROUTES, pick=PICKS)
    def remove_a_speaker_or_bring_all_back(self, route, pick):
        def change():
            person = self.person[one_of(self.present, pick).number]
            self.absent = set() if self.absent else {number for number in self.person if self.person[number] == person}

        self.rebuild_or_undo(route, change)

    @rule(route=ROUTES, pick=PICKS, changes=st.sets(st.sampled_from(["name", "form", "speaker", "split"]), min_size=1))
    def release_again(self, route, pick, changes):
        def change():
            self.shift += "speaker" in changes
            self.has_mixed_splits |= "split" in changes
            for each in list(self.recordings):
                person = self.person[each.number]
                name = (
                    f"long{each.number + pick}"
                    if each.seconds == LONG
                    else f"{each.number}/{(each.number + pick) % 4}x"
                )
                new = {
                    "name": name,
                    "form": one_of(["mp3", "wav", "webm", "flac"], pick),
                    "speaker": f"s{person + self.shift}",
                    "split": "test" if (person + pick) % 7 == 0 else "train",
                }
                self.recordings[each.number] = replace(each, **{field: new[field] for field in changes})

        self.rebuild_or_undo(route, change)

    @rule(route=ROUTES, cap=st.sampled_from([1.8, 2.2, 3.2, None]))
    def cut(self, route, cap):
        self.rebuild_or_undo(route, lambda: setattr(self, "cap", cap))

    @rule(route=ROUTES | st.just("open"), freeze_test=st.booleans())
    def draw_or_freeze(self, route, freeze_test):
        freeze_test &= any(each.split == "test" for each in self.heard)
        if self.rebuild(route, resplit=not freeze_test, freeze_test=freeze_test):
            self.check()
            if freeze_test and not self.frozen:
                self.frozen = {each.number for each in self.heard if each.split == "test"}

    @precondition(lambda self: self.heard)
    @rule(route=ROUTES | st.just("open"), pick=PICKS, corrects=st.booleans(), by_hand=st.booleans())
    def review(self, route, pick, corrects, by_hand):
        long = [each for each in self.heard if self.recordings[each.number].seconds == LONG]
        clip = one_of(self.heard if corrects else long + self.heard, pick)
        if clip.number in self.corrections or clip.number in (self.frozen or ()):
            return
        corrects &= clip not in long
        text = " ".join(self.recordings[clip.number].words[::-1])
        rows = manifest(self.out, clip.split)
        file = self.folder / f"round{len(self.corrections) + len(self.rejected)}.csv"
        if by_hand := by_hand and len(rows) > 1:
            edited = [row | {"text": text} if row["id"] == clip.id else row for row in rows]
            lines = (json.dumps(row) + "\n" for row in edited if corrects or row["id"] != clip.id)
            (self.out / f"{clip.split}.jsonl").write_text("".join(lines))
        else:
            file.write_text(f"id,decision,text\n{clip.id}," + (f"correct,{text}" if corrects else "drop,"))
        if self.rebuild(route, reviews=None if by_hand else file) or by_hand:
            if corrects:
                self.corrections[clip.number] = text
            else:
                self.rejected.append((clip.number, clip.start, clip.end))
            self.check()

    @precondition(lambda self: len(self.banned_stems) < 2)
    @rule(route=ROUTES | st.just("open"), stem=st.sampled_from(STEMS))
    def add_a_rule(self, route, stem):
        if self.rebuild(route, drop={f"no_{stem}": f"text LIKE '{stem}%'"}):
            self.banned_stems.add(stem)
            self.check()

    @rule(resplit=st.booleans(), old_first=st.booleans())
    def join_a_batch_in_a_new_folder(self, resplit, old_first):
        batch = self.recruit("train")
        parts = [kc.open(self.out), kc.scan(save(self.folder / f"batch{len(self.recordings)}", batch))]
        joined = kc.concat(*parts if old_first else parts[::-1]).curate(speaker_overlap="drop")
        joined = joined.resplit(seed=len(self.recordings)) if resplit else joined
        target = self.folder / f"joined{len(self.recordings)}"
        save(self.source, self.present)
        assert self.export(joined.curate(max_duration=5), target)
        self.out = target
        self.check()

    @precondition(lambda self: self.heard and len(self.withdrawn_persons) < 2)
    @rule(pick=PICKS, whole_person=st.booleans(), by_command=st.booleans())
    def withdraw(self, pick, whole_person, by_command):
        clip = one_of(self.heard, pick)
        option, name = ("speaker", clip.speaker) if whole_person else ("clip", clip.id)
        if by_command:
            assert command("withdraw", self.out, f"--{option}", name) is None
        else:
            kc.withdraw(self.out, **{option: name})
        self.withdrawn.add(clip.number)
        if whole_person:
            person = self.person[clip.number]
            self.withdrawn |= {number for number in self.person if self.person[number] == person}
            self.withdrawn_persons.add(person)
            self.withdrawn_ids.add(name)
        self.check()
        assert not kc.verify(self.out).failed

    @rule(keeps_cache=st.booleans())
    def move(self, keeps_cache):
        self.moves += 1
        self.out = self.out.rename(self.folder / f"moved {self.moves}")
        if not keeps_cache:
            shutil.rmtree(self.out / ".kencorpus/cache", ignore_errors=True)


def play(sequences, steps=7):
    options = settings(
        max_examples=sequences,
        stateful_step_count=steps,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(int(os.environ.get("KENCORPUS_SEED", 0)))(Lab), settings=options)


@pytest.mark.slow
def test_the_promises_hold_over_a_lab_s_years():
    play(int(os.environ.get("KENCORPUS_SEQUENCES", 6)))


def without(history, flag):
    return replace(history, recordings=history.recordings.with_columns(**{flag: False}))


# What a broken history forgets, and how the model must then complain.
BREAKS = {
    "splits": (History.without_splits, "held out before"),
    "sounds": (lambda history: replace(history, fingerprints=()), "held out before|may hold the only audio"),
    "reviews": (lambda history: replace(history, opinions=history.opinions.clear()), "rejected|wrong label"),
    "rules": (lambda history: replace(history, rules=()), "against a rule"),
    "freeze": (lambda history: without(history, "is_frozen"), "the frozen test set changed"),
    "withdrawals": (
        lambda history: replace(without(history, "is_withdrawn"), speakers=history.speakers.remove("is_withdrawn")),
        "withdrawn",
    ),
}


@pytest.mark.skipif("KENCORPUS_SEQUENCES" not in os.environ, reason="searches for minutes")
@pytest.mark.parametrize("promise", BREAKS)
def test_the_model_notices_a_broken_promise(monkeypatch, promise):
    forget, complaint = BREAKS[promise]
    read = History.read
    monkeypatch.setattr(History, "read", lambda folder: forget(read(folder)))
    with pytest.raises(AssertionError, match=complaint):
        play(int(os.environ["KENCORPUS_SEQUENCES"]))
