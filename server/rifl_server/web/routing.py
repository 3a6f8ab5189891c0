"""What the routes of people and of sites have in common."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from rifl.schema import Message
from rifl_server.store.database import Database


async def _database(request: Request) -> Any:
    return request.app.state.database


Db = Annotated[Database, Depends(_database)]


class Guarded(APIRoute):
    """A route that knows its caller before it parses anything."""

    async def admit(self, request: Request) -> None:
        """Raise to refuse."""
        raise NotImplementedError

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            await self.admit(request)
            return await handle(request)

        return guarded


def takes(kind: type[Message]) -> dict[str, Any]:
    """Describes a body that the route parses itself, with the same rules and messages as a file."""
    schema = {"$ref": f"#/components/schemas/{kind.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def reply(message: Message) -> Response:
    return Response(message.to_bytes(), media_type="application/json")
