"""The commands that the remedies of a score share. The command line replaces REF and HYP with the user's files."""

SCORE = "kencorpus score REF HYP"
LEGEND = (
    "In these commands, REF is the references and HYP is the hypotheses. "
    "OUT is the build that has the references, SOURCE is its source, and FOLDER is a new folder."
)


def then_score_again(first_step: str, options: str = "") -> str:
    """A remedy whose first step the user must do by hand."""
    return f"{first_step} Then run `{f'{SCORE} {options}'.strip()}`."
