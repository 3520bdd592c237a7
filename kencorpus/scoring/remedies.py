"""The commands that the remedies of a score share. The command line replaces REF and HYP with the user's files."""

import re

SCORE = "kencorpus score REF HYP"
_MEANINGS = {
    "REF": "REF is the references and HYP is the hypotheses. Add the other options that you used for this score.",
    "OUT": "OUT is the build that has the references.",
    "SOURCE": "SOURCE is the source of that build.",
    "FOLDER": "FOLDER is a new folder.",
}


def legend_for(remedies: str) -> str:
    """Explains the words in these commands that the user must replace.

    >>> legend_for("Run `kencorpus verify OUT`."), legend_for("Run `kencorpus verify corpus`.")
    ('In these commands, OUT is the build that has the references.', '')
    """
    words = " ".join(re.findall(r"`(kencorpus [^`]+)`", remedies)).split()
    meanings = [meaning for word, meaning in _MEANINGS.items() if word in words]
    return f"In these commands, {' '.join(meanings)}" if meanings else ""


def then_score_again(first_step: str, options: str = "") -> str:
    """A remedy whose first step the user must do by hand."""
    return f"{first_step} Then run `{f'{SCORE} {options}'.strip()}`."
