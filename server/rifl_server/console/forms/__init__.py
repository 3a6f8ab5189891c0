"""Forms that stand for documents, such as a study."""
