"""Stopping the server."""

import asyncio
import signal
import socket
from types import SimpleNamespace

from insulator_inspect.review import cli


def test_ctrl_c_during_a_slow_request_prints_no_traceback(monkeypatch, caplog):
    async def interrupt_and_block(scope, receive, send):
        signal.raise_signal(signal.SIGINT)
        await asyncio.Event().wait()

    monkeypatch.setattr(cli, "SHUTDOWN_TIMEOUT_S", 0.01)
    with socket.create_server((cli.HOST, 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        cli._serve_report(SimpleNamespace(create_app=lambda: interrupt_and_block, missing_files=[]), listener)
    assert "Cancel 1 running task" in caplog.text and "Traceback" not in caplog.text
