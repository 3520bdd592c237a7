"""A champion's README: what the model is, how it was made, and what its score does and does not show."""

import re
from collections.abc import Iterable, Sequence

from kencorpus.models.records import Record

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|#!&~]")
_RATES = (("WER", "wer"), ("CER", "cer"), ("CER without spaces", "ns_cer"))
_GROUPS_SHOWN = ("dialect", "gender", "type", "domain")


def model_card(champion: Record, report: Record) -> str:
    sections = {
        f"# {_text(champion['name'])} {champion['version']}": _introduction(champion),
        "## Scores": _scores(report),
        "## By group": _groups(report),
        "## Training": _training(champion["lineage"]),
        "## Promotion": _list(f"{one['message']} {one['remedy']}" for one in champion["promotion"]["findings"]),
        "## Limits": _limits(report),
    }
    return "\n\n".join(f"{heading}\n\n{body}" for heading, body in sections.items() if body) + "\n"


def _introduction(champion: Record) -> str:
    return (
        f"A speech recognizer of the {champion['family']} family, promoted on {champion['created'][:10]}. "
        f"The SHA-256 of `{champion['model']}` is `{champion['model_sha256']}`.\n\n"
        "In this folder, `kencorpus verify .` checks every file, and `kencorpus transcribe AUDIO --model .` uses it."
    )


def _scores(report: Record) -> str:
    rates = [(name, _rate(report[key], report[f"{key}_interval"])) for name, key in _RATES]
    facts = [
        ("Rows", f"{report['rows']:,} of {report['split']}, with {report['speakers']:,} named speakers"),
        ("Label policy", f"{report['label_policy']} ({report['policy_fingerprint']})"),
        ("Decoding", f"{report['decoder']}, {'streamed' if report['streamed'] else 'not streamed'}"),
        ("Context", report["context"] or "none"),
        ("Prompt", report["prompt"]),
        ("Times consulted", report["consultations"]),
    ]
    return _table(("Measure", "Value (95% interval)"), [*rates, *facts])


def _groups(report: Record) -> str:
    rows = [row for row in report["slices"] if row["by"] in _GROUPS_SHOWN]
    cells = [
        (row["by"], row["group"], row["rows"], _rate(row["wer"], (row["wer_low"], row["wer_high"]))) for row in rows
    ]
    return _table(("By", "Group", "Rows", "WER"), cells) if cells else ""


def _training(stages: Sequence[Record]) -> str:
    if not stages:
        return "kencorpus did not train this model, and has no record of its training data."
    rows = [
        (
            stage["name"],
            f"{stage['base']['name']} ({stage['base']['sha256'][:12]})",
            f"{stage['data']['train']['rows']:,} rows, {stage['data']['train']['seconds'] / 3600:,.2f} h",
            f"{stage['settings']['learning_rate']:g}",
            f"{stage['result']['best_step']:,} of {stage['result']['steps']:,}",
            _rate(stage["result"]["validation_wer"], None),
        )
        for stage in stages
    ]
    table = _table(("Run", "From", "Trained on", "Rate", "Best step", "Validation WER"), rows)
    return f"{table}\n\n`champion.json` has every setting, input hash and library version."


def _limits(report: Record) -> str:
    removed = report["out_of_scope"] or {"rows": 0}
    scope = [f"Scope rules left {removed['rows']:,} rows out of this split, unscored."] if removed["rows"] else []
    return _list(
        [
            "The scores hold for this label policy and this kind of speech.",
            *scope,
            *(finding["message"] for finding in report["findings"] if finding["status"] == "warning"),
            "The licences of the base model and of the training data apply to this model.",
            "This folder also holds the test set's transcripts and speaker ids. Mind that before you publish it.",
        ]
    )


def _rate(value: float | None, interval: Sequence[float | None] | None) -> str:
    low, high = interval or (None, None)
    bounds = "" if low is None or high is None else f" ({low:.2%} to {high:.2%})"
    return "none" if value is None else f"{value:.2%}{bounds}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _text(value: object) -> str:
    """Users' names and reasons stay text."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(str(value).split()))
