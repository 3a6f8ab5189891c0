"""The console: pages for people, on the same services and roles as the REST API."""

from rifl_server.console.app import mount

__all__ = ["mount"]
