"""The site's folder: settings, keys, store and ledger."""
