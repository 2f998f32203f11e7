"""The `serve` command."""

import gc
import signal
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from yolo_engine.cli.common import Cfg
from yolo_engine.cli.options import BoxOptions, ModelOptions
from yolo_engine.errors import notice, require_extra
from yolo_engine.run_files import model_name
from yolo_engine.serving.limits import Limits


def run(
    cfg: Cfg,
    *,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    model: ModelOptions,
    boxes: BoxOptions,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="Holds the token that clients must send. Or set YOLO_ENGINE_TOKEN.")
    ] = None,
    no_token: Annotated[bool, Option("--no-token", help="Let anyone who can reach --host call.")] = False,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="With no token, a name by which clients know this server.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="A site whose pages may call, such as http://localhost:3000.")
    ] = None,
    max_megabytes: Annotated[float, Option(min=0.001, max=4000, help="The largest body.")] = Limits.body_bytes / 1e6,
    max_megapixels: Annotated[float, Option(min=0.001, max=175, help="The largest image.")] = Limits.pixels / 1e6,
    max_queue: Annotated[int, Option(min=1, help="The most images that wait or are being run.")] = Limits.queue,
) -> None:
    """Answer POST /detect over HTTP, with a page for trying it."""
    from yolo_engine.serving.access import Access, read_token
    from yolo_engine.signals import on_stop

    require_extra("serve", "serve", "fastapi", "uvicorn", "uvloop", "httptools", "python_multipart")
    origins = [origin.lower().removesuffix("/") for origin in allow_origin or ()]
    access = Access(read_token(token_file), [host, *(allow_host or ())], origins, no_token)
    limits = Limits(round(max_megabytes * 1e6), round(max_megapixels * 1e6), max_queue)
    with access.listen(host, port) as listener:
        from yolo_engine.serving.app import create_app
        from yolo_engine.serving.server import create_server, url_of

        warnings.filterwarnings("ignore", module=r"PIL\.")  # what is odd in a client's image is no news for our log
        detector = model.detector(cfg)
        server = create_server(create_app(detector, access, limits, boxes.arguments(detector.names)), limits)
        received: list[int] = []

        def stop(number: int) -> None:  # Uvicorn takes the signals while it runs, and passes them on when it has done
            received.append(number)
            server.should_exit = True

        gc.freeze()
        gc.set_threshold(2000)  # Python's own, which the command line raised for a quick start
        with on_stop(stop):
            notice(f"serving {model_name(detector.architecture.path)} at {url_of(listener)}; Ctrl-C stops")
            server.run([listener])
    if signal.SIGINT in received:
        raise typer.Exit(130)
