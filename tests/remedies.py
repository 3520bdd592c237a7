"""Runs what a remedy tells the user to run."""

import ast
import re
import shlex

import kencorpus as kc


def follow(finding, cli, source=None, out=None, *, having="", exits=0, **names):
    """Run the commands and lines of Python that a remedy has in backticks, in order, and return the last result.

        follow(report["speaker_overlap"], cli, source, out, having="--resplit")
        assert kc.audit(out)["speaker_overlap"].status == "passed"

        corpus = follow(corpus.audit()["speaker_overlap"], cli, corpus=corpus, having="resplit")

    Args:
        finding: A Finding, its JSON, or any text, such as an error's message.
        cli: The fixture that runs the real command line. A command's result is its `Outcome`.
        source, out: What the words SOURCE and OUT stand for. A report that has filled in the real paths needs neither.
        having: Run only what contains this text. Use it to choose one of several alternatives.
        exits: The exit status that each command must have.
        names: A name in capitals is another word to replace in commands, as in `FILE=path`. Any other is a variable
            for lines of Python, which always have `kc`. A line's result is its value, or the value that it assigns.
    """
    remedy = finding["remedy"] if isinstance(finding, dict) else getattr(finding, "remedy", finding)
    chosen = [code for code in runnable(remedy) if having in code]
    assert chosen, f"Nothing to run{having and f' with {having!r}'} in: {remedy}"
    names = {name: value for name, value in {"SOURCE": source, "OUT": out, **names}.items() if value is not None}
    variables = {"kc": kc, **names}
    for code in chosen:
        result = _run_command(code, cli, names, exits) if code.startswith("kencorpus ") else _run_line(code, variables)
    return result


def runnable(text):
    """The commands and the lines of Python that a text has in backticks."""
    spans = (match["code"].strip() for match in re.finditer(r"(`+)(?P<code>.+?)(?<!`)\1(?!`)", text, re.S))
    return [code for code in spans if code.startswith("kencorpus ") or _is_python_call(code)]


def _is_python_call(code):
    try:
        return any(isinstance(node, ast.Call) for node in ast.walk(ast.parse(code)))
    except SyntaxError:
        return False


def _run_command(command, cli, names, exits):
    arguments = []
    for word in shlex.split(command)[1:]:
        head, slash, rest = word.partition("/")
        assert head in names or head not in ("SOURCE", "OUT"), f"{head} is not filled in: {command}"
        value = names[head] if head.isupper() and head in names else head
        arguments += [f"{one}{slash}{rest}" for one in (value if isinstance(value, list | tuple) else [value])]
    outcome = cli(*arguments)
    assert outcome.status == exits, f"{command}\nexited {outcome.status}:\n{outcome.out}\n{outcome.err}"
    return outcome


def _run_line(line, variables):
    *first, last = ast.parse(line).body
    exec(compile(ast.Module(first, []), "remedy", "exec"), variables)
    result = eval(compile(ast.Expression(last.value), "remedy", "eval"), variables)
    for target in getattr(last, "targets", ()):
        variables[target.id] = result
    return result
