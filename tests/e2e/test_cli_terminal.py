"""The command line on a terminal: progress, colour, width and keys."""

import re
import subprocess
import termios

from support.harness import until
from support.terminal import CODE, COLOUR, Terminal

SWEEP = ["run", "--each", "a_rather_long_variable=1..4", "-j1", "-c",
         'echo "line $a_rather_long_variable"; [ "$a_rather_long_variable" != 3 ] || '
         "until [ -e go ]; do sleep 0.01; done"]


def status_lines(terminal):
    return [CODE.sub("", line) for line in re.findall(r"\x1b\[\?7l(.*?)\x1b\[\?7h", terminal.text)]


def test_progress_follows_the_width_and_leaves_no_trace(daemon):
    with Terminal(daemon, *SWEEP) as terminal:
        terminal.expect(r"█+░+ 2/4 .*1 running +sh\[2\]")
        assert COLOUR.search(terminal.text)
        terminal.resize(20)
        until(lambda: len(status_lines(terminal)[-1]) < 20, "a narrower line")
        (daemon.work / "go").touch()
        assert terminal.finish() == 0
        assert terminal.lines[:4] == ["line 1", "line 2", "line 3", "line 4"]
        assert re.fullmatch(r"taskloom: job 1 succeeded after \S+: 4 succeeded", terminal.lines[4])
        assert terminal.lines[5:] == [""]


def test_no_color_and_a_plain_locale_keep_the_bar(daemon):
    with Terminal(daemon, *SWEEP, env={"NO_COLOR": "1", "LANG": "C"}) as terminal:
        terminal.expect(r"#+\.+ 2/4")
        terminal.type("\x03")
        assert terminal.finish() == 3
        assert not COLOUR.search(terminal.text) and terminal.text.isascii()
        assert "cancelling job 1" in terminal.text


def test_a_dumb_terminal_gets_no_codes(daemon):
    with Terminal(daemon, "run", "-c", "sleep 0.25; false", env={"TERM": "dumb"}) as terminal:
        assert terminal.finish() == 1
        assert "failed" in terminal.text and "\x1b" not in terminal.text


def test_results_stay_clean_when_only_messages_go_to_the_terminal(daemon):
    with open(daemon.work / "out", "wb") as out, Terminal(daemon, *SWEEP, stdout=out) as terminal:
        terminal.expect("2/4")
        (daemon.work / "go").touch()
        assert terminal.finish() == 0
    assert (daemon.work / "out").read_text() == "line 1\nline 2\nline 3\nline 4\n"


def test_progress_never_draws_over_an_unfinished_line(daemon):
    with Terminal(daemon, "run", "-c", "printf 'Working'; sleep 0.25; echo ' done'") as terminal:
        assert terminal.finish() == 0
        assert "Working done\r\n" in terminal.text


def test_tables_fit_the_terminal_whatever_the_script(daemon):
    daemon.run({"tasks": {"長い" * 30: {"kernel": "noop"}, "short": {"kernel": "noop"}}})
    with Terminal(daemon, "show", "last", columns=40) as terminal:
        assert terminal.finish() == 0
        wide, short = terminal.lines[-3:-1]
        assert wide.count("長") + wide.count("い") + wide.index("succeeded") == short.index("succeeded")
        assert "..." in wide and len(short) <= 40


def test_an_output_cannot_steer_the_terminal(daemon):
    file = daemon.file({"tasks": {"a": {"run": r"printf 'x\033[2J\ny'"}}, "outputs": ["a"]})
    with Terminal(daemon, "run", "-q", file) as terminal:
        assert terminal.finish() == 0
        assert terminal.text == "x\\x1b[2J\r\ny\r\n"


def test_top_redraws_follows_a_resize_and_puts_the_terminal_back(daemon):
    with Terminal(daemon, "top", "--interval", "10ms") as terminal:
        terminal.expect("taskloomd")
        daemon.cli("submit", "--name", "newcomer", "--", "sleep", "300", stdout=subprocess.DEVNULL)
        terminal.expect("running .*newcomer")
        terminal.resize(30, rows=5)

        def last_frame():
            return CODE.sub("", terminal.text.split("\x1b[H")[-2]).split("\r\n")

        until(lambda: len(last_frame()) == 5 and max(map(len, last_frame())) <= 30, "a small frame")
        terminal.type("q")
        assert terminal.finish() == 0
        assert terminal.text.endswith("\x1b[?25h\x1b[?1049l")
        assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
