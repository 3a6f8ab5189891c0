"""Tables as people keep them. `read.read_table` and `read.read_query` are the way in."""

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = (".sas7bdat", ".xpt", ".dta", ".sav", ".zsav")

# What marks a data file in a folder, in lower case. A file with any other suffix is read as text.
SUFFIXES = (".csv", ".tsv", ".tab", *SPREADSHEETS, *PARQUET, *STATISTICAL)
