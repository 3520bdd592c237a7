"""Writes the API reference from the docstrings, with pdoc: `python docs/api.py FOLDER`. It needs no extra."""

import inspect
import sys
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest import mock

import pdoc

import kencorpus

# A page for each module, with the names of its `__all__`, or those given here.
PAGES = {
    "kencorpus": sorted(dir(kencorpus), key=str.swapcase),  # functions before classes
    "kencorpus.audio": ["load", "AudioFault"],
    "kencorpus.exports.summary": ["Build"],
    "kencorpus.corpus.diff": ["Difference"],
    "kencorpus.models": None,
    "kencorpus.models.champions": ["Promotion"],
    "kencorpus.models.evaluation": ["Evaluation"],
    "kencorpus.models.nemotron.recognizer": ["Stream"],
    "kencorpus.models.runs": ["Run"],
    "kencorpus.models.serving": None,
    "kencorpus.models.transcription": ["Transcription"],
    "kencorpus.normalizers": None,
    "kencorpus.reports": ["Finding"],
    "kencorpus.reviews.preparation": ["Review"],
    "kencorpus.scoring": None,
    "kencorpus.models.results": ["Results"],
    "kencorpus.testing": None,
}
# Public classes import these, which import torch or the web server. Only signatures are read, so stand-ins will do.
NEED_AN_EXTRA = [
    "kencorpus.models.nemotron.archive",
    "kencorpus.models.nemotron.stepping",
    "kencorpus.models.serving.server",
    "kencorpus.models.serving.server",
    "kencorpus.models.serving.admission",
    "kencorpus.models.serving.admission",
]


class StandIn(ModuleType):
    """A module in which every name is an empty class of that name."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {"__module__": self.__name__})


def publish(module_name, names):
    """Shows pdoc these names alone, the lazily loaded ones too, and returns those that lack a docstring."""
    module = import_module(module_name)
    module.__all__ = list(names or module.__all__)
    public = {name: getattr(module, name) for name in module.__all__}
    vars(module).update(public)
    return [f"{module_name}.{name}" for name, value in with_methods(public) if lacks_docstring(value)]


def with_methods(public):
    for name, value in public.items():
        yield name, value
        if inspect.isclass(value):
            yield from ((f"{name}.{key}", getattr(value, key)) for key in vars(value) if not key.startswith("_"))


def lacks_docstring(value):
    if inspect.isclass(value):
        return not value.__doc__ or value.__doc__.startswith(f"{value.__name__}(")  # as a dataclass writes for itself
    is_ours = inspect.isroutine(value) and (getattr(value, "__module__", None) or "").startswith("kencorpus")
    return is_ours and not inspect.getdoc(value)


def main(folder):
    sys.modules.update({name: StandIn(name) for name in NEED_AN_EXTRA})
    with mock.patch("kencorpus.errors.require_extra"):
        undocumented = [name for page, names in PAGES.items() for name in publish(page, names)]
    if undocumented:
        sys.exit("These public names have no docstring:\n" + "\n".join(undocumented))
    kencorpus.__doc__ += "\n\nOther pages:\n\n" + "".join(f"- `{page}`\n" for page in list(PAGES)[1:])
    warnings.filterwarnings("error", module="pdoc", message=".*does not resolve")
    pdoc.render.configure(docformat="google", show_source=False, footer_text=f"kencorpus {kencorpus.__version__}")
    pdoc.pdoc(*PAGES, output_directory=Path(folder))


if __name__ == "__main__":
    main(sys.argv[1])
