from pathlib import PurePosixPath, PureWindowsPath

import pytest

from insulator_inspect.utils import portability
from insulator_inspect.utils.portability import format_command, format_file_url, get_relative_path


@pytest.mark.parametrize(
    ("path", "start_directory", "expected_url"),
    [
        (PurePosixPath("/data/a:1 #.jpg"), PurePosixPath("/runs/1"), "../../data/a%3A1%20%23.jpg"),
        (PureWindowsPath(r"c:\data\a.jpg"), PureWindowsPath(r"C:\runs"), "../data/a.jpg"),
        (PureWindowsPath(r"D:\data\a.jpg"), PureWindowsPath(r"C:\runs"), "file:///D:/data/a.jpg"),
        (PureWindowsPath(r"\\server\share\a.jpg"), PureWindowsPath(r"C:\runs"), "file:////server/share/a.jpg"),
    ],
)
def test_path_is_relative_only_on_the_same_drive(path, start_directory, expected_url):
    assert format_file_url(get_relative_path(path, start_directory)) == expected_url


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("win32", r'insulator test runs\a "my runs"'), ("linux", r"insulator test 'runs\a' 'my runs'")],
)
def test_command_is_quoted_for_the_platform(platform, expected, monkeypatch):
    with monkeypatch.context() as context:
        context.setattr(portability.sys, "platform", platform)
        command = format_command("insulator", "test", PureWindowsPath("runs/a"), "my runs")
    assert command == expected
