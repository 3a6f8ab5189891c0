"""Results for people: one wording and one set of tables, for the terminal, the report and the console."""
