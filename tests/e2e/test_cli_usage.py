"""Help, usage errors, manual pages and completions: what needs no daemon."""

import re
import shutil
import subprocess

import pytest

from support.harness import BUILD, SOURCE, TASKLOOM

VERBS = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ",
                   subprocess.check_output([TASKLOOM, "--help"], text=True), re.M)


def test_every_verb_has_help_a_manual_page_and_a_line_in_the_docs(site):
    manual = (SOURCE / "docs/cli.md").read_text()
    assert {"run", "why", "token create"} < set(VERBS)
    for verb in VERBS:
        text = site.cli(*verb.split(), "--help").stdout
        assert text.startswith(f"Usage: taskloom {verb} ")
        page = (BUILD / f"share/man/man1/taskloom-{verb.replace(' ', '-')}.1").read_text()
        assert f"`{verb}" in manual
        for flag in re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.M):
            assert flag.replace("-", "\\-") in page
            assert flag in manual, f"docs/cli.md lacks {flag}"


def test_help_goes_to_standard_error_when_nobody_asked_for_it(site):
    bare = site.cli(code=2)
    assert (bare.stdout, bare.stderr) == ("", site.cli("help").stdout)
    assert site.cli("help", "token", "create").stdout == site.cli("token", "create", "-h").stdout
    assert re.fullmatch(r"taskloom \d+\.\d+\.\d+\n", site.cli("--version").stdout)


@pytest.mark.parametrize("arguments, complaint", [
    (["sumbit"], 'did you mean "submit"'),
    (["run", "--retreis", "2", "--", "true"], "did you mean --retries"),
    (["run", "echo", "hello"], 'a command goes after "--"'),
    (["run"], "needs a FILE"),
    (["run", "--"], "needs a FILE"),
    (["run", "-c", "true", "--", "true"], "give one of"),
    (["run", "--cpus"], "--cpus needs a value"),
    (["run", "--cpus", "two", "--", "true"], "cpus"),
    (["run", "--timeout", "soon", "--", "true"], "timeout"),
    (["run", "--pin=yes", "--", "true"], "takes no value"),
    (["run", "--dispatch", "fast", "--", "true"], "auto serial stealing lanes"),
    (["run", "--max-fails", "0", "--", "true"], "from 1"),
    (["run", "-p", "month", "--", "true"], "NAME=VALUE"),
    (["run", "--each", "x=1", "--each", "x=2", "--", "true"], "twice"),
    (["run", "--each", "PATH=a", "--", "true"], "PATH"),
    (["run", "--each", "x=@missing.txt", "--", "true"], "missing.txt"),
    (["run", "--each", b"\xff=x", "--", "true"], "UTF-8"),
    (["show"], "needs JOB"),
    (["show", "first"], "not a job"),
    (["show", "0"], "not a job"),
    (["wait", "1", "--timeout", "-1"], "--timeout"),
    (["status", "now"], 'did not expect "now"'),
    (["token"], "create, list, revoke"),
    (["completion", "fish"], "bash and zsh"),
    (["\033[2Jrun"], "\\x1b[2Jrun"),
])
def test_wrong_usage_is_named_and_starts_no_daemon(site, arguments, complaint):
    result = site.cli(*arguments, code=2)
    assert complaint in result.stderr and result.stdout == ""
    assert not (site.root / "xdg").exists()


def test_a_daemon_that_cannot_be_reached_gives_5(site):
    for arguments in (["status"], ["run", "--", "true"], ["wait", "1"]):
        assert "nowhere" in site.cli("--server", site.root / "nowhere", *arguments, code=5).stderr
    site.cli("stop", code=5)
    assert not (site.root / "xdg/taskloom/taskloom.sock").exists()


def test_output_that_cannot_be_written_is_an_error(site):
    with open("/dev/full", "wb") as full:
        assert "No space left" in site.cli("help", stdout=full, code=2).stderr


COMPLETE = {
    "bash": 'source "$0"; COMP_WORDS=(taskloom "$@"); COMP_CWORD=$#; _taskloom; echo "${COMPREPLY[*]}"',
    "zsh": 'compdef() :; _files() :; compadd() { shift; print -r -- ${(M)@:#$words[CURRENT]*} }; '
           'source "$0"; words=(taskloom "$@"); CURRENT=$#words; _taskloom',
}
SCRIPTS = {"bash": "bash-completion/completions/taskloom", "zsh": "zsh/vendor-completions/_taskloom"}


@pytest.mark.parametrize("shell", COMPLETE)
def test_completions_offer_verbs_flags_choices_and_jobs(daemon, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")

    def offers(*words):
        return subprocess.check_output(
            [shell, "-c", COMPLETE[shell], BUILD / "share" / SCRIPTS[shell], *words], text=True,
            env={**daemon.site.env, "TASKLOOM_SERVER": str(daemon.socket)}).split()

    job = daemon.submit({"tasks": {"a": {"kernel": "noop"}}})
    assert offers("su") == ["submit"]
    assert offers("--server", "x", "token", "") == ["create", "list", "revoke"]
    assert offers("run", "--ret") == ["--retries", "--retry-delay"]
    assert offers("run", "-p", "x", "--dispatch", "s") == ["serial", "stealing"]
    assert offers("logs", "--attempt", "2", "") == ["last", str(job)]
    assert offers("run", "--", "--ret") == []
