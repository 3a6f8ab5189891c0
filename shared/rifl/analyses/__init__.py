"""One module for each kind of study: its site step and its coordinator step."""
