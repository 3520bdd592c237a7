"""Review files as people make them."""

import csv
import io

from kencorpus.curation.reviews.file import guarded


def typed(path, *lines, header="id,decision,text", encoding="utf-8"):
    path.write_bytes("\n".join([header, *lines, ""]).encode(encoding, "replace"))
    return path


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"))))


def filled(sheet, path, answers, encoding="utf-8", delimiter=","):
    """The blank sheet with `answers` in it: a decision, or `correct: TEXT`, by id."""
    rows, output = rows_of(sheet), io.StringIO()
    cells = {guarded(clip): answer.partition(": ") for clip, answer in answers.items()}
    assert cells.keys() <= {row["id"] for row in rows}
    for row in rows:
        row["decision"], _, row["text"] = cells.get(row["id"], ("", "", ""))
    writer = csv.DictWriter(output, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    path.write_bytes(output.getvalue().encode(encoding, "replace"))
    return path
