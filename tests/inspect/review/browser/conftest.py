import shutil
import socket
import threading
from pathlib import Path

import pytest
import uvicorn
from review_page import ReviewPage, start_browser
from reviewing import Reviewer


class Server:
    """Serves a report from a thread. ``reviewer`` is a second client of the same server, as another tab is."""

    def __init__(self):
        self.port, self._thread = 0, None

    def start(self, directory="report"):
        """A later start takes the same port, and reads the store anew."""
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.reviewer = Reviewer(Path(directory).resolve(), port=self.port)
        self._server = uvicorn.Server(
            uvicorn.Config(self.reviewer.client.app, ws="none", lifespan="off", log_config=None)
        )
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()
        return self.reviewer.url

    def stop(self, waits=True):
        if self._thread:
            self._server.should_exit = True
            self._thread.join(None if waits else 0)

    def get_states(self, name):
        return [box["state"] for box in self.reviewer.get_image(name)["boxes"] if box["role"] == "defect"]


@pytest.fixture(scope="session")
def chromium():
    with start_browser("chromium") as driver:
        yield driver


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def blank_page(chromium, server):
    page, first_window = ReviewPage(chromium), chromium.current_window_handle
    yield page
    for window in set(chromium.window_handles) - {first_window}:
        chromium.switch_to.window(window)
        page.block_requests("api")  # or else the page would start an export as it closes
        chromium.close()
    chromium.switch_to.window(first_window)
    page.block_requests("api")
    chromium.get("about:blank")
    server.stop(waits=False)


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("review") / "template"


@pytest.fixture
def inspected_flight(template_directory, request, tmp_path):
    """The flight and the report of the ``reviewer`` fixture, of which only the first use inspects anything."""
    if template_directory.exists():
        shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    else:
        request.getfixturevalue("reviewer")
        shutil.copytree(tmp_path, template_directory, ignore=shutil.ignore_patterns("cache"))


@pytest.fixture
def page(inspected_flight, empty_cache, server, blank_page):
    """Its queue is a.jpg, b.jpg, and then both detections of d.jpg."""
    blank_page.open_url(server.start())
    return blank_page
