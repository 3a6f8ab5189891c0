"""The analyst's command."""
