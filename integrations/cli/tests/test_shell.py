"""The shell, on a pseudo-terminal of 60 columns and 16 lines."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios
import time

import pytest

PROMPT = "pinot> "


class Shell:
    def __init__(self, location, *flags):
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            command = ["datafusion-pinot", "query", str(location), *flags]
            os.execvpe(command[0], command, {**os.environ, "TERM": "xterm"})
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 16, 60, 0, 0))
        self.type("", PROMPT)

    def type(self, keys, until=f"Time: .*{PROMPT}"):
        os.write(self.terminal, keys.encode())
        shown = b""
        while not re.search(until, text := re.sub(r"\x1b\[[?\d;]*\w|\r", "", shown.decode(errors="ignore")), re.DOTALL):
            assert select.select([self.terminal], [], [], 60)[0], text
            shown += os.read(self.terminal, 65536)
        return text

    def quit(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


@pytest.fixture
def shell(testdata):
    shell = Shell(testdata)
    yield shell
    shell.quit()


def test_input_spans_lines_completes_names_and_is_remembered(shell, testdata):
    assert "Boston Red Sox" in shell.type("SELECT * FROM dimB\t\rWHERE teamN\t LIKE 'Boston Red%' AND ';' <> '';\r")
    later = Shell(testdata)
    assert "Boston Red Sox" in later.type("\x1b[A\r")
    later.quit()


def test_a_large_result_fits_the_screen(shell):
    lines = shell.type("SELECT * FROM baseballStats;\r").splitlines()
    table = [line for line in lines if "│" in line]
    assert len(table) == 11 and max(map(len, table)) <= 60
    assert any("97,889 rows, 10 shown" in line for line in lines)


def test_ctrl_c_cancels_the_query_and_not_the_shell(shell):
    shell.type(
        "SELECT 1; SELECT SUM(a.hits * b.hits + c.hits) FROM baseballStats a, baseballStats b, baseballStats c;\r",
        "Time: ",
    )
    time.sleep(0.2)
    shell.type("\x03", f"cancelled.*{PROMPT}")
    assert "teamName" in shell.type("DESCRIBE dimBaseballTeams;\r")


def test_ctrl_c_removes_what_a_copy_has_staged(shell, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    shell.type(f"COPY (SELECT value FROM range(1000000000000) WHERE value % 99999 = 0) TO '{out}/a.csv';\r", "csv")
    deadline = time.monotonic() + 60
    while not any(out.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    shell.type("\x03", f"cancelled.*{PROMPT}")
    shell.type("SELECT 1;\r")
    assert not any(out.iterdir())


@pytest.mark.parametrize("flags", [[], *(["--format", name] for name in ["table", "csv", "tsv", "ndjson"])])
def test_no_control_character_of_a_value_reaches_the_terminal(testdata, flags):
    shell = Shell(testdata, *flags)
    shown = shell.type("SELECT chr(27) || ']0;' || chr(7) || chr(155) || chr(127) AS v;\r")
    shell.quit()
    assert "]0;" in shown.rpartition("AS v;")[2] and not re.search("[\x1b\x07\x9b\x7f]", shown)
