"""Reads Label Studio's exports: JSON, and JSON-MIN, CSV or TSV where they have regions.

Without regions, those three are ordinary lists.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from kencorpus.audio import is_audio_name
from kencorpus.base.files import read_text
from kencorpus.errors import InputError, name_some
from kencorpus.sources.inference.speaker_tags import ANONYMOUS
from kencorpus.sources.listing import TextFile, Utterance
from kencorpus.sources.paths import path_in_address
from kencorpus.sources.tables.headers import fields_with, header_key, match_columns, text_headers
from kencorpus.sources.tables.tabular import read_table

LABEL_STUDIO = "a Label Studio export"

_SUFFIXES = (".json", ".csv", ".tsv")
_OPENING_BYTES = 65_536
_MOST_FILES_TRIED = 200
_TASK = re.compile(r'"(?:annotations|completions)":\s*\[')
_ONLY_IN_TASKS = re.compile(r'"(?:from_name|inner_id|drafts)":')
_REGION = re.compile(r'"start"+:[^{}]{1,300}"labels"+:')
_TRAITS = ("speaker", "gender", "language", "split")
# The columns that the short formats add to each annotation.
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")

_Object = dict[str, Any]


def label_studio_exports(root: Path, files: list[str]) -> list[str]:
    likely = [name for name in files if name.lower().endswith(_SUFFIXES)]
    if len(likely) > _MOST_FILES_TRIED:
        likely = [name for name in likely if re.search("project|export", name)]
    openings = {name: read_text(root / name, _OPENING_BYTES) for name in likely}
    return [name for name, text in openings.items() if _has_tasks(text) or _has_short_regions(text)]


def label_studio_utterances(file: TextFile) -> list[Utterance]:
    """Each text box is a tier. Of a task's annotations, the ground truth or else the latest is read."""
    is_short = not _has_tasks("\n".join(file.lines[:_OPENING_BYTES])[:_OPENING_BYTES])
    table = read_table(file.path, {"id": ["annotation_id" if is_short else "data"]})
    rows = dict(zip(table.lines, table.frame.iter_rows(named=True), strict=True))
    tasks = (
        _tasks_of_short_rows(rows, file.columns.get("text"))
        if is_short
        else {line: _parsed(row) for line, row in rows.items()}
    )
    _refuse_unknown_columns(file, tasks)
    utterances = [Utterance(line).malformed(fault) for line, fault, _ in table.malformed]
    for line, task in tasks.items():
        try:
            utterances += list(_task_utterances(line, task, file.columns))
        except (LookupError, TypeError, ValueError, AttributeError):
            utterances.append(Utterance(line).malformed("it is not a task with audio and annotations"))
    # Label Studio writes channel 0 for a region that covers all channels.
    if {each.channel for each in utterances} <= {None, "A"}:
        return [each._replace(channel=None) for each in utterances]
    return utterances


def _has_tasks(text: str) -> bool:
    return bool(_TASK.search(text) and _ONLY_IN_TASKS.search(text))


def _has_short_regions(text: str) -> bool:
    return bool(_REGION.search(text)) and ("annotationid" in header_key(text) or len(text) > _OPENING_BYTES / 2)


def _parsed(row: Mapping[str, str | None]) -> _Object:
    """A table holds lists and objects as JSON."""
    values: _Object = dict(row)
    for key, cell in row.items():
        if cell and cell[0] in "[{":
            with suppress(ValueError, RecursionError):
                values[key] = json.loads(cell)
    return values


def _tasks_of_short_rows(rows: Mapping[int, Mapping[str, str | None]], named: str | None) -> dict[int, _Object]:
    """The short formats have a row for each annotation, with a list of regions and a list of their texts."""
    parsed = {line: _parsed(row) for line, row in rows.items()}
    lists = {key: value for row in parsed.values() for key, value in row.items() if value and isinstance(value, list)}
    boxes = [key for key, value in lists.items() if isinstance(value[0], str) or "text" in str(value[0])]
    others = {key for row in parsed.values() for key in row if key not in _BOOKKEEPING and key not in lists}
    # The text of a lone region is not in a list, so it looks like a field of the task.
    if named and named in others:
        boxes.append(named)
    boxes = boxes or text_headers(sorted(others))
    tasks: dict[str | int, tuple[int, _Object]] = {}
    for line, row in parsed.items():
        data = {key: value for key, value in row.items() if key in others and key not in boxes}
        task = tasks.setdefault(row.get("id") or line, (line, {"data": data, "annotations": []}))[1]
        regions = {key: row[key] for key in lists if key not in boxes and isinstance(row[key], list)}
        task["annotations"].append({**row, "result": _short_results(regions, {key: row[key] for key in boxes})})
    return dict(tasks.values())


def _short_results(regions: Mapping[str, list[Any]], boxes: Mapping[str, Any]) -> list[_Object]:
    """Texts have no times here, so they are paired with the regions by order. The two counts must be equal."""
    results = [{"from_name": name, "value": value} for name, values in regions.items() for value in values]
    spans = max(regions.values(), key=len, default=[])
    for name, value in boxes.items():
        texts = value if isinstance(value, list) else [value] * bool(value)
        if texts and len(texts) != max(len(spans), 1):
            return [{"from_name": name, "type": "textarea", "value": {"text": None}}]
        for text, span in zip(texts, spans or [{}], strict=False):
            value = text if isinstance(text, dict) else {**span, "labels": None, "text": [text]}
            results.append({"from_name": name, "type": "textarea", "value": value})
    return results


def _refuse_unknown_columns(file: TextFile, tasks: Mapping[int, _Object]) -> None:
    keys = {key for task in tasks.values() if isinstance(task.get("data"), dict) for key in task["data"]}
    for field, header in file.columns.items():
        is_a_control = field == "speaker" and any(f"'from_name': {header!r}" in str(task) for task in tasks.values())
        is_known = field in ("audio", *_TRAITS) and match_columns(list(keys), {field: [header]})
        if header and field != "text" and not (is_known or is_a_control):
            raise InputError(
                f"{file.path} has no {field} called {header!r}. Its tasks have: {name_some(sorted(keys), 12)}. "
                "Correct or remove that --column option."
            )


def _task_utterances(line: int, task: _Object, columns: Mapping[str, str]) -> Iterator[Utterance]:
    data = {key: value for key, value in task["data"].items() if isinstance(value, str)}
    known = {field: data[key] for field, key in match_columns(list(data), fields_with(columns)).items()}
    audio = known.get("audio") or [value for value in data.values() if is_audio_name(path_in_address(value))][0]  # noqa: RUF015
    clip = Utterance(line, recording=audio)._replace(**{field: known.get(field) for field in _TRAITS})  # type: ignore[arg-type]
    annotations = task.get("annotations") or task.get("completions") or []
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    done.sort(
        key=lambda each: (each.get("ground_truth") is True, each.get("updated_at") or each.get("created_at") or "")
    )
    utterances = list(_region_utterances(clip, done[-1]["result"], columns.get("speaker"))) if done else []
    yield from utterances or [clip]
    for _ in done[:-1]:
        yield clip._replace(
            fault="skipped_by_source", note="another annotation of this task is newer, or is the ground truth"
        )


def _region_utterances(clip: Utterance, results: list[_Object], speakers: str | None) -> Iterator[Utterance]:
    """`speakers` names the control whose labels are speakers. By default they are known by their names."""
    regions: dict[tuple[Any, ...], list[_Object]] = defaultdict(list)
    for result in results:
        # A relation between regions has no value.
        if value := result.get("value"):
            regions[value.get("start"), value.get("end"), value.get("channel")].append(result)
    has_whole_text = any(each.get("type") == "textarea" for each in regions.get((None, None, None), ()))
    for (start, end, channel), parts in regions.items():
        region = clip._replace(speaker=_speaker(parts, speakers) or clip.speaker)
        if start is not None:
            region = region._replace(
                start=float(start), end=float(end), channel=ascii_uppercase[int(float(channel or 0))]
            )
        boxes = [each for each in parts if each.get("type") == "textarea"]
        if start is not None and not boxes and not has_whole_text:
            yield region
        for box in boxes:
            yield _with_text(region._replace(tier=box["from_name"]), box["value"]["text"])


def _speaker(results: list[_Object], control: str | None) -> str | None:
    names = set()
    for result in results:
        is_of_speakers = result["from_name"] == control or (not control and "speaker" in result["from_name"].lower())
        labels = result["value"].get("labels") or result["value"].get("choices") or ()
        names |= {label for label in labels if is_of_speakers or (not control and re.fullmatch(ANONYMOUS, label))}
    return names.pop() if len(names) == 1 else None


def _with_text(region: Utterance, texts: list[str] | str | None) -> Utterance:
    if texts is None:
        return region.malformed("it has different numbers of texts and regions; export the project as JSON")
    distinct = list(dict.fromkeys(filter(None, map(str.strip, [texts] if isinstance(texts, str) else texts))))
    if len(distinct) > 1:
        return region.malformed("its text box has several entries; keep only the one that was spoken")
    return region._replace(text=distinct[0] if distinct else None)
