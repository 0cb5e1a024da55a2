"""The demo's figures are right."""

import hashlib
import subprocess

from support.harness import SOURCE


def test_the_demo_counts_and_hashes_the_c_files(site):
    (site.work / "src").mkdir()
    (site.work / "tests").mkdir()
    files = {"src/a b.c": "int a;\n\nint b;\n", "src/c.h": "int c;\n", "tests/t.c": "int t;\n"}
    for name, content in files.items():
        (site.work / name).write_text(content)
    shown = subprocess.run([SOURCE / "examples/demo/run.sh"], cwd=site.work, env=site.env, text=True,
                           stdout=subprocess.PIPE, check=True).stdout
    assert [line.split()[:3] for line in shown.splitlines()[1:3]] == [["src", "2", "3"], ["tests", "1", "1"]]
    assert "4 lines of C, 25% of them tests" in shown
    assert hashlib.sha256("".join(files.values()).encode()).hexdigest() in shown
