"""From a site's own data to the rows that a study fits. Only this package opens patient data."""
