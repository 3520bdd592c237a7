import json
from pathlib import Path

from kencorpus.base.files import sha256_of
from kencorpus.models.runs import Run


def test_build_finetune_evaluate_promote(cli, source, tiny_nemo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        outcome = cli(*(tiny_nemo if word == "BASE" else word for word in line.split()), "--json")
        assert outcome.status == 0, outcome.err
        return outcome.json

    assert cli("build", source, "-o", "out", "--language", "swahili").status == 0
    before = run("evaluate out/test.jsonl --model BASE -o before")
    record = run("finetune out --model BASE -o run --steps 110 --validate-every 25 --lr 2e-3 --batch-seconds 8")
    after = run("evaluate out/test.jsonl --model run/model.nemo -o after --context 56,13 --context 56,3 --offline")

    assert after["wer"] < before["wer"] - 0.15
    assert (after["context"], after["prompt"], after["decoder"], after["streamed"]) == (
        [56, 13],
        "sw-KE",
        "greedy",
        True,
    )
    assert (after["language"], after["split"], after["label_policy"]) == ("swahili", "test", "swahili/standard-v3")
    assert after["model_sha256"] == record["result"]["model_sha256"] == sha256_of("run/model.nemo")
    assert (after["consultations"], {check["status"] for check in after["checks"]}) == (2, {"passed"})
    assert 0 < after["finalization_delay"]["median"] < after["first_token_delay"]["median"]
    assert [one.get("rows_unlike_streaming") for one in after["passes"]] == [None, 0, None, 0]
    assert not json.loads(Path("after/context-56-3/report.json").read_text())["trained_at_context"]
    assert run("score out/test.jsonl after/hypotheses.jsonl")["wer"] == after["wer"]

    validations = {
        line["step"]: line["validation_wer"] for line in Run.read("run").metrics() if "validation_wer" in line
    }
    assert list(validations) == [0, 25, 50, 75, 100, 110]
    assert run("evaluate out/validation.jsonl --model run -o dev")["wer"] == min(validations.values())
    assert cli("evaluate", "out/train.jsonl", "--model", "run", "-o", "leaky").status == 1

    assert run("promote before --to champions")["previous"] is None
    promotion = run("promote after --to champions")
    assert promotion["difference"]["verdict"] == "better"
    assert sha256_of(Path(promotion["champion"], "model.nemo")) == after["model_sha256"]
    assert cli("verify", promotion["champion"]).status == 0
    assert cli("promote", "before", "--to", "champions").status == 1

    heard = [row["pred_text"] for row in run("transcribe out/test.jsonl --model champions/swahili")["transcripts"]]
    assert heard == [json.loads(line)["pred_text"] for line in Path("after/hypotheses.jsonl").read_text().splitlines()]
    assert cli("verify", "out").status == 0
