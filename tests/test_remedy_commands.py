"""Reads the whole package: each command in a message must parse, and no remedy may name an option on its own."""

import ast
import itertools
import re
import shlex
from functools import cache
from pathlib import Path

import pytest
import typer

import kencorpus
from kencorpus.cli.app import app
from tests.helpers import speakers_folder
from tests.remedies import runnable

PACKAGE = Path(kencorpus.__file__).parent
HOLE = "\ue000"  # a part of an f-string that is known only when it runs
# These functions put an argument into a command. The number says how many other arguments come first.
COMMAND_MAKERS = {
    "build_with": ("`kencorpus build SOURCE -o OUT {}`", 0),
    "new_splits": ("`kencorpus build SOURCE -o OUT --resplit {}`", 1),
    "review_of": ("`kencorpus review OUT -o FOLDER --pick {}`", 0),
    "then_score_again": ("`kencorpus score REF HYP {}`", 1),
}


@cache
def modules():
    return {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def assignments(scope):
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign | ast.AugAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield name_of(target), node.value


def texts(node, constants):
    """Every text in an expression, with the module's constants in their places."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value.partition(">>>")[0]  # The examples in a docstring are not messages.
    elif isinstance(node, ast.JoinedStr):
        yield "".join(joined(part, constants) for part in node.values)
    elif isinstance(node, ast.Name) and node.id in constants:
        yield from texts(constants[node.id], {name: value for name, value in constants.items() if name != node.id})
    elif isinstance(node, ast.Call) and name_of(node.func) in COMMAND_MAKERS:
        command, sentences = COMMAND_MAKERS[name_of(node.func)]
        parts = [joined(part, constants) for part in node.args]
        yield " ".join([*parts[:sentences], command.format("".join(parts[sentences:]))])
    elif not isinstance(node, ast.Compare):
        for child in ast.iter_child_nodes(node):
            yield from texts(child, constants)


def joined(part, constants):
    part = part.value if isinstance(part, ast.FormattedValue) else part
    is_known = isinstance(part, ast.Constant | ast.JoinedStr | ast.Name)
    is_known |= isinstance(part, ast.Call) and name_of(part.func) in COMMAND_MAKERS
    found = list(texts(part, constants)) if is_known else []
    return found[0] if len(found) == 1 else HOLE


def own_constants(module):
    top = ast.Module([node for node in module.body if isinstance(node, ast.Assign)], [])
    return dict(assignments(top))


def constants_of(module):
    """Its own constants, and those that it imports from the package."""
    imported = {}
    for node in module.body:
        if (
            isinstance(node, ast.ImportFrom)
            and (path := PACKAGE.parent / f"{node.module.replace('.', '/')}.py").exists()
        ):
            theirs = own_constants(modules()[path])
            imported |= {each.asname or each.name: theirs[each.name] for each in node.names if each.name in theirs}
    return imported | own_constants(module)


def fault_in(command):
    """Why the real command line rejects a command. Its unknown parts may be values, options or nothing."""
    parts = command.split(HOLE)
    fault = None
    for values in itertools.product(("1", "", "OUT", "SOURCE -o OUT"), repeat=len(parts) - 1):
        whole = "".join(itertools.chain(*zip(parts, [*values, ""], strict=True)))
        if (fault := _parse(shlex.split(whole)[1:])) is None:
            return None
    return fault


@cache
def command_line():
    return typer.main.get_command(app)


def _parse(words):
    command = command_line()
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        if (command := command.commands.get(words[0])) is None:
            return f"there is no command {words[0]}"
        words = words[1:]
    if not words or "--help" in words:
        return None  # It only names a command.
    try:
        command.make_context("kencorpus", ["1" if re.fullmatch("[A-Z_]+", word) else word for word in words])
    except Exception as error:  # Typer has moved the class of its errors between releases.
        return getattr(error, "format_message", error.__str__)()
    return None


def commands_in(text):
    return re.findall(r"`(kencorpus [^`]*)`", text)


def bare_options(text):
    """ "Without --hours" is allowed: it takes that option out of the next command."""
    return re.findall(r"(?<![\w-])(?<!ithout )--[a-z][a-z-]+", re.sub(r"`(?:kencorpus|git|pip) [^`]*`", "", text))


@cache
def remedy_places():
    """For each function that takes a remedy, which argument it is."""
    functions = (node for each in modules().values() for node in ast.walk(each) if isinstance(node, ast.FunctionDef))
    places = {"Finding": 4, "_Symptom": 3}
    for function in functions:
        names = [argument.arg for argument in function.args.args if argument.arg != "self"]
        places |= {function.name: names.index("remedy")} if "remedy" in names else {}
    return places


def remedies_in(module):
    """The expressions that are assigned or passed as a remedy."""
    yield from (value for name, value in assignments(module) if "remed" in name.lower())
    for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
        yield from (keyword.value for keyword in call.keywords if keyword.arg == "remedy")
        if (place := remedy_places().get(name_of(call.func))) is not None:
            yield from call.args[place : place + 1]


@pytest.mark.slow
def test_every_command_in_a_message_parses():
    found = [(path, text) for path, module in modules().items() for text in texts(module, constants_of(module))]
    found += [(path, path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("templates/*") if path.is_file()]
    commands = {(path, command) for path, text in found for command in commands_in(re.sub(r"\{\{.*?}}", HOLE, text))}
    faults = [f"{path.relative_to(PACKAGE)}: {line}: {fault}" for path, line in commands if (fault := fault_in(line))]
    assert len(commands) > 40
    assert not faults, "\n".join(sorted(faults))


@pytest.mark.slow
def test_no_remedy_names_an_option_outside_a_command():
    remedies = {
        (path, text)
        for path, module in modules().items()
        for remedy in remedies_in(module)
        for text in texts(remedy, constants_of(module))
    }
    faults = [f"{path.relative_to(PACKAGE)}: {text}" for path, text in remedies if bare_options(text)]
    assert len(remedies) > 80
    assert not faults, "\n".join(sorted(faults))


@pytest.mark.parametrize(
    "command",
    ["kencorpus audit SOURCE --resplit", "kencorpus review --pick held", "kencorpus biuld", "kencorpus build --seed x"],
)
def test_the_guard_notices_a_wrong_command(command):
    assert fault_in(command)


def test_the_commands_in_an_error_repeat_the_redraw_that_did_not_happen(tmp_path, cli):
    source = speakers_folder(tmp_path / "source", 3)
    options = ["--resplit", "--redraw", "--column", "speaker=", "--voice-model", tmp_path / "absent.onnx"]
    refused = cli("build", source, "-o", tmp_path / "out", *options)
    commands = [code for code in runnable(refused.err) if code.startswith("kencorpus ")]
    assert [command.count("--redraw") for command in commands] == [1, 1]


def test_the_guard_notices_a_bare_option():
    module = ast.parse('_ADVICE = "Add `--resplit`."\nnot_checked("code", "Why.", f"{_ADVICE} Or --hours {n}.")')
    [text] = (text for remedy in remedies_in(module) for text in texts(remedy, constants_of(module)))
    assert bare_options(text) == ["--resplit", "--hours"]
