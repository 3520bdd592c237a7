"""Runs the examples of a docs page, in order, in the current folder.

- A `python` block is executed; blocks of one page share their variables.
- In a `sh` block, each `kencorpus ...` line is run and must exit 0, or as a trailing `# exits 1` says.
- A `text` block that directly follows either is its output. Each of its lines must be in the real output, in any order
  and with any spacing, and `...` stands for text that is left out.
- A block of any kind with `title="name"` is written to that file instead.
- A block right after `<!-- not run: why -->` is skipped.
"""

import contextlib
import io
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"(?P<skip><!-- not run: [^\n]*-->\n)?^```(?P<kind>\w*)(?P<info>[^\n]*)\n(?P<body>.*?)^```", re.S | re.M
)


def run_page(page, cli, substitutions=None, compare_output=True):
    """Return how many examples ran. `substitutions` swaps text, such as a large model's name for a small one's.

    Turn `compare_output` off only where the test runs the page on other data than the page shows.
    """
    text = (ROOT / page).read_text(encoding="utf-8")
    variables, outputs, latest, end = {}, [], [], 0
    for block in BLOCK.finditer(text):
        body = block["body"]
        for old, new in (substitutions or {}).items():
            body = body.replace(old, str(new))
        previous, latest = latest, []
        follows_directly = not text[end : block.start()].strip()
        end = block.end()
        if block["skip"]:
            continue
        if title := re.search(r'title="([^"]+)"', block["info"]):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(body, encoding="utf-8")
        elif block["kind"] == "python":
            latest = [_run_python(body, page, variables)]
        elif block["kind"] == "sh":
            latest = _run_commands(body, cli)
        elif block["kind"] == "text" and previous and follows_directly and compare_output:
            _check_output(body, "\n".join(previous), page)
        outputs += latest
    return len(outputs)


def _run_python(body, page, variables):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(body, str(page), "exec"), variables)
    return printed.getvalue()


def _run_commands(body, cli):
    outputs = []
    for line in body.replace("\\\n", " ").splitlines():
        if line.startswith("kencorpus "):
            expected = re.search(r"# exits (\d)", line)
            outcome = cli(*shlex.split(line, comments=True)[1:])
            outputs.append(f"{outcome.out}\n{outcome.err}")
            assert outcome.status == (int(expected[1]) if expected else 0), f"{line}\n{outputs[-1]}"
    return outputs


def _check_output(shown, real, page):
    words = " ".join(real.split())
    for line in shown.splitlines():
        pattern = ".*?".join(re.escape(" ".join(part.split())) for part in line.split("..."))
        assert re.search(pattern, words), f"{page} shows a line that is not printed:\n{line}\n\n{real}"
