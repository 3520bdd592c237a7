import csv
import io
import json

import pytest

from kencorpus.errors import InputError
from tests.sources.examples import FIRST, SECOND, TURNS, advised, listed, write

FIELDS = ("span_start", "span_end", "raw_text", "speaker", "audio_fault")
ROWS = [(*TURNS[0], "Speaker 1", None), (*TURNS[1], "Speaker 2", None)]
UPLOAD = "/data/upload/3/0f3a9c1e-my_talk.wav"
TALK = {"audio/my talk.wav": 3.0}
REGIONS = [{"start": start, "end": end, "channel": 0, "labels": [speaker]} for start, end, _, speaker, _ in ROWS]


def results(texts=(FIRST, SECOND), box="transcription"):
    labels = [{"from_name": "labels", "type": "labels", "value": region} for region in REGIONS]
    boxes = [{**region, "labels": None, "text": [text]} for region, text in zip(REGIONS, texts, strict=False)]
    return labels + [{"from_name": box, "type": "textarea", "value": value} for value in boxes]


def export(*annotations, audio=UPLOAD, **data):
    task = {"id": 1, "annotations": annotations, "drafts": [], "data": {"audio": audio, **data}}
    return {"project-3.json": json.dumps([{**task, "predictions": [{"result": results(["a guess"])}]}])}


def short(suffix, texts, regions=REGIONS):
    row = {"audio": UPLOAD, "id": 1, "labels": regions, "transcription": texts, "annotator": 1, "annotation_id": 4}
    if suffix == "json":
        return {"project-3.json": json.dumps([row], indent=2)}
    text = io.StringIO()
    cells = [json.dumps(cell) if isinstance(cell, list) else cell for cell in row.values()]
    csv.writer(text, delimiter="," if suffix == "csv" else "\t").writerows([row, cells])
    return {f"project-3.{suffix}": text.getvalue()}


@pytest.mark.parametrize(
    "files",
    [
        export({"result": results()}),
        export({"result": results()}, audio="/data/local-files/?d=audio/my%20talk.wav"),
        *(short(suffix, [FIRST, SECOND]) for suffix in ("json", "csv", "tsv")),
    ],
    ids=["upload", "local files", "json-min", "csv", "tsv"],
)
def test_each_export_gives_its_regions(tmp_path, files):
    write(tmp_path, TALK | files)
    assert listed(tmp_path, *FIELDS) == listed(tmp_path / next(iter(files)), *FIELDS) == ROWS
    assert set(listed(tmp_path, "audio_channel")) == {(None,)}


def test_a_short_export_pairs_texts_and_regions_only_if_they_are_as_many(tmp_path):
    assert listed(write(tmp_path, TALK | short("csv", FIRST, REGIONS[:1])), *FIELDS) == ROWS[:1]
    with pytest.raises(InputError, match="export the project as JSON"):
        listed(write(tmp_path, short("csv", SECOND)))


def test_the_latest_annotation_is_read_and_the_rest_is_in_the_ledger(tmp_path):
    annotations = [
        {"result": results([FIRST]), "updated_at": "2024-02"},
        {"result": results(["mfua"]), "updated_at": "2024-01"},
        {"result": [], "updated_at": "2024-03", "was_cancelled": True},
    ]
    rows = listed(write(tmp_path, TALK | export(*annotations)), "raw_text", "audio_fault")
    assert rows == [(FIRST, None), (None, None), (None, "skipped_by_source")]


def test_a_whole_clip_takes_its_tasks_fields_and_never_its_draft_text(tmp_path):
    result = [{"from_name": "said", "type": "textarea", "value": {"text": [FIRST]}}]
    write(tmp_path, TALK | export({"result": result}, text="a draft", who="amina", split="test"))
    assert listed(tmp_path, *FIELDS, "split", speaker="who") == [(None, None, FIRST, "amina", None, "test")]
    with pytest.raises(InputError, match="no speaker called 'whom'"):
        listed(tmp_path, speaker="whom")


def test_one_of_several_text_boxes_is_chosen(tmp_path):
    write(tmp_path, TALK | export({"result": results() + results(["it rains", "yes"], "english")}))
    assert listed(tmp_path, *FIELDS, **advised(tmp_path, "several tiers")) == ROWS


@pytest.mark.parametrize("regions", [{}, {"labels": REGIONS[:1]}])
def test_a_short_export_with_a_draft_is_refused_until_the_text_is_named(tmp_path, regions):
    row = {"audio": UPLOAD, "text": "a draft", **regions, "transcription": FIRST, "annotation_id": 4, "lead_time": 2}
    write(tmp_path, {**TALK, "project-3.json": json.dumps([row])})
    with pytest.raises(InputError, match=r"several (tiers|columns of text).*transcription"):
        listed(tmp_path)
    assert listed(tmp_path, "raw_text", "audio_fault", text="transcription") == [(FIRST, None)]
