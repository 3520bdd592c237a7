from kencorpus.ledgers.decisions import explanation
from kencorpus.normalizers import Flag, shipped_policies
from tests.helpers import corpus_of


def test_why_explains_a_flag_that_has_no_detail():
    ledger = corpus_of(raw_text=["ber 12 ahinya koro"], duration=2.0).normalize("dholuo/standard-v1").ledger
    assert "flag digits: the label has a digit" in repr(ledger.why("c0"))


def test_every_flag_of_a_shipped_policy_has_an_explanation():
    codes = {step.code for policy in shipped_policies() for step in policy.steps if isinstance(step, Flag)}
    assert "digits" in codes
    assert [code for code in codes if not explanation("flag", code)] == []
