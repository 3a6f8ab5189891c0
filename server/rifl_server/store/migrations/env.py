"""Alembic's entry point. `database.migrate` supplies a connection that is inside a write transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
