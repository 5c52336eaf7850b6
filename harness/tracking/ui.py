"""MLflow's pages for the owner alone. Every user of a machine can reach its loopback, so a token guards them."""

import os
import secrets
import socket
import warnings
from collections.abc import Callable
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
lazy import uvicorn
lazy from mlflow.server import app as flask_app
lazy from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR
lazy from mlflow.server.fastapi_app import app as mlflow_app

from harness.base.errors import InputError

HOST = "127.0.0.1"
REFUSAL = "Open the address that `python -m harness ui` printed. It has the token."
# MLflow has no setting for its layout or its Assistant: the browser keeps both, so its one page is given this.
PREFERENCES = """
<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
localStorage["mlflow.assistant.panelOpen_v1"] = "false";
</script>
<style>[data-assistant-ui] { display: none !important }</style>
"""


class OwnerOnly:
    """The token comes once in the address and then as a cookie, or from MLflow's clients as MLFLOW_TRACKING_TOKEN."""

    def __init__(self, app: ASGIApp, page: str, token: str, port: int) -> None:
        self.app = app
        self.page = page
        self.token = token
        self.cookie = f"harness-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        answer = self._instead(HTTPConnection(scope)) if scope["type"] == "http" else None
        return await (answer or self.app)(scope, receive, send)

    def _instead(self, request: HTTPConnection) -> Response | None:
        if self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse("/")  # the browser keeps the part after #
            response.set_cookie(self.cookie, self.token, httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        # A page that another user serves on another port counts as the same site, and would be sent the cookie.
        is_ours = request.headers.get("origin") in (None, f"http://{request.headers.get('host')}")
        if not (self._is_token(bearer) or (is_ours and self._is_token(request.cookies.get(self.cookie, "")))):
            return PlainTextResponse(REFUSAL, 403)
        if "/assistant" in request.scope["path"]:
            return PlainTextResponse("The Assistant is off: it runs commands.", 404)
        if request.scope["path"] == "/":
            return HTMLResponse(self.page, headers={"X-Frame-Options": "SAMEORIGIN"})
        return None

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self.token.encode())


def serve(store: str, artifacts: str, port: int, announce: Callable[[str], None]) -> None:
    """Serves until it is interrupted. It runs in this process, so no unguarded port is ever open."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from error
    # MLflow's app reads these as it is imported, so they come before its first use.
    os.environ.update({BACKEND_STORE_URI_ENV_VAR: store, ARTIFACT_ROOT_ENV_VAR: artifacts})
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")  # MLflow imports it
    page = Path(flask_app.static_folder, "index.html").read_text("utf-8").replace("</head>", f"{PREFERENCES}</head>")
    token = secrets.token_urlsafe(32)
    guarded = OwnerOnly(mlflow_app, page, token, port)
    announce(f"http://{HOST}:{port}/?token={token}")
    with listener:
        config = uvicorn.Config(guarded, log_level="warning", lifespan="off", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])
