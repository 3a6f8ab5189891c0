from tests.disclosure.conftest import analyst  # noqa: F401
