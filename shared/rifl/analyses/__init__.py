"""One package for each kind of analysis: its site step, its combination and its words. `table` lists them."""
