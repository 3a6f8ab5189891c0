"""The steward's console. It reads the site's own records, and takes nothing from the consortium's side."""
