"""Writes the API reference from the docstrings, with pdoc: `python docs/api.py FOLDER`. It needs no extra."""

import inspect
import sys
import warnings
from functools import cached_property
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
    "kencorpus.models": None,
    "kencorpus.models.serving": None,
    "kencorpus.normalizers": None,
    "kencorpus.scoring": ["Difference", "LenientScore"],  # its other names are on the first page
    "kencorpus.testing": None,
}
# Public classes import these, which come with an extra. Only signatures are read, so stand-ins will do.
NEED_AN_EXTRA = [
    "kencorpus.models.nemotron.archive",
    "kencorpus.models.nemotron.stepping",
    "kencorpus.models.serving.admission",
    *("fastapi", "starlette.requests", "starlette.responses", "starlette.websockets"),
    *("uvicorn", "uvicorn.protocols.http.h11_impl"),
]


class StandIn(ModuleType):
    """A module in which every name is an empty class of that name."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {"__module__": self.__name__})


def publish(module_name, names):
    """Shows pdoc these names alone, the lazily loaded ones too, and returns them with their values."""
    module = import_module(module_name)
    module.__all__ = list(names or module.__all__)
    public = {name: getattr(module, name) for name in module.__all__}
    vars(module).update(public)
    return {f"{module_name}.{name}": value for name, value in public.items()}


def show_inherited_members(cls, public_classes):
    """pdoc omits all that comes from an internal base class. Its methods and properties are public, but no field."""
    for base in cls.__mro__[1:]:
        if base.__module__.startswith("kencorpus") and base not in public_classes:
            for name, member in vars(base).items():
                is_member = inspect.isfunction(member) or isinstance(member, property | cached_property)
                is_private = name.startswith("_") or (member.__doc__ or "").startswith("@private")
                if is_member and not is_private and name not in vars(cls):
                    setattr(cls, name, member)


def public_base(cls, public_classes):
    """The nearest base class that a reader can look up, in the form of pdoc's `Class.bases`."""
    bases = [base for base in cls.__mro__[1:] if base in (*public_classes, Exception)]
    return [(base.__module__, base.__qualname__, f"{base.__module__}.{base.__qualname__}") for base in bases[:1]]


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
        public = {path: value for page, names in PAGES.items() for path, value in publish(page, names).items()}
    classes = list(filter(inspect.isclass, public.values()))
    for cls in classes:
        show_inherited_members(cls, classes)
    if undocumented := [name for name, value in with_methods(public) if lacks_docstring(value)]:
        sys.exit("These public names have no docstring:\n" + "\n".join(undocumented))
    kencorpus.__doc__ += "\n\nOther pages:\n\n" + "".join(f"- `{page}`\n" for page in list(PAGES)[1:])
    warnings.filterwarnings("error", module="pdoc", message=".*does not resolve")
    pdoc.doc.Class.bases = property(lambda doc: public_base(doc.obj, classes))
    pdoc.render.configure(docformat="google", show_source=False, footer_text=f"kencorpus {kencorpus.__version__}")
    pdoc.pdoc(*PAGES, output_directory=Path(folder))


if __name__ == "__main__":
    main(sys.argv[1])
