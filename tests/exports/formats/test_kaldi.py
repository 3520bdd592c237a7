import re

from tests.helpers import manifest


def table(build, name, split="train"):
    lines = (build.out / "kaldi" / split / name).read_text(encoding="utf-8").splitlines()
    return [tuple(line.split(" ", 1)) for line in lines]


def test_tables_are_sorted_by_utterance_and_by_speaker_at_once(odd_build):
    pairs = table(odd_build, "utt2spk")
    utterances, speakers = map(list, zip(*pairs, strict=True))
    assert utterances == sorted(set(utterances)) and speakers == sorted(speakers) and len(set(speakers)) == 4
    assert [(one, speaker) for speaker, some in table(odd_build, "spk2utt") for one in some.split()] == pairs
    for name in ("wav.scp", "text", "utt2dur", "reco2dur", "utt2lang", "utt2id"):
        assert [key for key, _ in table(odd_build, name)] == utterances


def test_no_text_of_the_user_s_becomes_a_command_or_a_line(odd_build):
    for key, path in table(odd_build, "wav.scp"):
        assert re.fullmatch(r"[\w.-]+ audio/\w\w/\w{32}\.wav", f"{key} {path}")
    ids = dict(table(odd_build, "utt2id"))
    texts = {ids[key]: text for key, text in table(odd_build, "text")}
    assert texts == {row["id"]: row["text"] for row in manifest(odd_build.out)}
    assert sorted(note for _, note in table(odd_build, "utt2note")) == ["007", "=1+1", "two lines"]


def test_genders_are_written_only_if_all_are_known(odd_build):
    assert sorted(gender for _, gender in table(odd_build, "spk2gender")) == ["f", "f", "m", "m"]
    assert not (odd_build.out / "kaldi/true_test/spk2gender").exists()
