"""What a study ends in: frozen records of plain values."""
