"""The steps of a build, which decide which rows are kept and in which split, and the runner that applies them."""
