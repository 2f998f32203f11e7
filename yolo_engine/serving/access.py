"""Who may call the server.

A page on any site can make its visitor's browser post to a loopback port, and by pointing its own name at 127.0.0.1
can read the answer too. The first shows in the Origin header and the second in Host. No such page knows a token.
"""

import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolo_engine.errors import InputError

TOKEN_VARIABLE = "YOLO_ENGINE_TOKEN"


def read_token(file: Path | None) -> str | None:
    """From `file` or the environment. It is never an argument, which other users could read in the process list."""
    if not file and not os.environ.get(TOKEN_VARIABLE):
        return None
    token = (file.read_text(encoding="utf-8-sig", errors="replace") if file else os.environ[TOKEN_VARIABLE]).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{file or TOKEN_VARIABLE}: a token is one word of ASCII letters, digits and punctuation")
    return token


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    hosts: Sequence[str] = ()  # names that the server goes by, besides localhost and addresses
    origins: Sequence[str] = ()  # sites whose pages may call it
    anyone: bool = False  # it may listen on a network with no token

    def __post_init__(self) -> None:
        if self.token and self.anyone:
            raise InputError(f"--no-token is given, and so is a token; drop it, or --token-file or {TOKEN_VARIABLE}")
        for origin in self.origins:
            if not re.fullmatch(r"https?://[a-z0-9.:\[\]_-]+", origin):
                raise InputError(f"--allow-origin takes a site such as http://localhost:3000, not {origin!r}")

    def listen(self, host: str, port: int) -> socket.socket:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            if not (ipaddress.ip_address(address[0]).is_loopback or self.token or self.anyone):
                raise InputError(
                    f"other machines can reach {host}, so set a token in {TOKEN_VARIABLE} or --token-file, "
                    "or add --no-token to let anyone call"
                )
            return socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            raise InputError(
                f"cannot listen on {host}, port {port}: {cause.partition(' (')[0]}; choose another --host or --port"
            ) from None

    def objection(self, headers: Mapping[str, str]) -> str | None:
        """Why a request may have come from a stranger's web page, if it may."""
        if self.token:
            return None
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        if not self._goes_by(host):
            return "the Host header is not a name of this server; if it should be, start it with --allow-host NAME"
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            return "pages of other sites may not call this server; to let one, start it with --allow-origin URL"
        return None

    def admits(self, headers: Mapping[str, str]) -> bool:
        """Whether the request has the token, where one is needed."""
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return not self.token or (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self.token.encode())
        )

    def _goes_by(self, host: str) -> bool:
        """An address is always right, since only a name can be pointed elsewhere."""
        name = _without_port(host)
        is_address = re.fullmatch(r"\d+(\.\d+){3}|\[[0-9a-f:.]+]", name)
        return bool(is_address) or name in ("localhost", *map(_without_port, self.hosts))


def _without_port(host: str) -> str:
    return re.sub(r":\d*\Z", "", host.lower())
