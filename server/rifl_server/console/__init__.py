"""The console: pages for people, on the same services and roles as the REST API."""
