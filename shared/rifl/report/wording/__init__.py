"""What a result says, in plain words. The terminal, the report and the console all use these sentences."""
