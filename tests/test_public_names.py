"""What `kencorpus` itself exports, and what importing it costs."""

import inspect
import re
import subprocess
import sys
from functools import cached_property
from typing import get_args, get_type_hints

import pytest

import kencorpus as kc
from kencorpus import models, normalizers, scoring
from tests.doc_examples import ROOT

NEED_AN_EXTRA = {"Recognizer", "Stream"}


def public_callables():
    for module in (kc, models, normalizers, scoring):
        names = dir(kc) if module is kc else set(module.__all__) - NEED_AN_EXTRA
        yield from filter(inspect.isfunction, (getattr(module, name) for name in names))
    for cls in (kc.Corpus, kc.Ledger, kc.Report, kc.Policy):
        for name, member in inspect.getmembers(cls):
            if isinstance(member, property | cached_property):
                member = member.fget if isinstance(member, property) else member.func
            if inspect.isroutine(member) and not name.startswith("_") and "@private" not in (member.__doc__ or ""):
                yield member


def our_classes_in(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("kencorpus"):
        return {annotation}
    return set().union(*map(our_classes_in, get_args(annotation)))


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True, capture_output=True, text=True).stdout


def modules_after(code):
    return set(run_python("-c", f"import sys\n{code}\nprint(*sys.modules)").split())


def test_every_returned_class_is_exported():
    returned = set().union(*(our_classes_in(get_type_hints(one).get("return")) for one in public_callables()))

    assert returned >= {kc.Preview, kc.Finding, kc.Transcription, kc.ClipAccount}
    assert [cls for cls in returned if getattr(kc, cls.__name__, None) is not cls] == []


def test_type_checkers_see_the_same_names():
    assert sorted(re.findall(r"import ([^\W_]\w*) as \1", inspect.getsource(kc))) == dir(kc)


@pytest.mark.slow
def test_no_exported_name_needs_an_extra():
    assert modules_after("from kencorpus import *").isdisjoint({"torch", "nemo", "transformers", "fastapi", "dask"})


@pytest.mark.parametrize("code", ["import kencorpus", "import kencorpus.cli.app"])
def test_the_package_and_its_command_start_without_the_library(code):
    assert modules_after(code).isdisjoint({"polars", "numpy"})
