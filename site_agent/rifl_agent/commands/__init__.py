"""`rifl-agent`: its commands and what they show."""
