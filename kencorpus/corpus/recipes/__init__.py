"""Files of build options: the user's own, and the paper's."""
