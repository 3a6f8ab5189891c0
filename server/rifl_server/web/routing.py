"""What the routes of users and of sites have in common."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from rifl.schema import Message
from rifl_server.store.database import Database


async def _database(request: Request) -> Any:
    return request.app.state.database


Db = Annotated[Database, Depends(_database)]


class AuthenticatedRoute(APIRoute):
    """A route that knows its caller before it parses anything."""

    async def authenticate(self, request: Request) -> None:
        """Raise to refuse."""
        raise NotImplementedError

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def authenticated(request: Request) -> Response:
            await self.authenticate(request)
            return await handle(request)

        return authenticated


def request_body(kind: type[Message]) -> dict[str, Any]:
    """Describes a body that the route parses itself, with the same rules and messages as a file."""
    schema = {"$ref": f"#/components/schemas/{kind.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def json_response(message: Message) -> Response:
    return Response(message.to_bytes(), media_type="application/json")
