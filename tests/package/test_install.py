"""Installs Taskloom as users do, and uses the installed copy alone."""

import os
import shutil
import subprocess

import pytest

from support.harness import BUILD, SANITIZER, SOURCE, Site

pytestmark = pytest.mark.skipif(SANITIZER != "", reason="what is installed has no sanitizer")

PROGRAM = SOURCE / "examples" / "submit.c"


def shell(*argv, **options):
    done = subprocess.run([str(item) for item in argv], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def build_with_cmake(folder, how, *options):
    folder.mkdir()
    shutil.copy(PROGRAM, folder)
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(outside C)
        {how}
        add_executable(shared submit.c)
        target_link_libraries(shared Taskloom::taskloom)
        add_executable(static submit.c)
        target_link_libraries(static Taskloom::taskloom_static)""")
    shell("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options)
    shell("cmake", "--build", folder / "build")
    return [folder / "build" / "shared", folder / "build" / "static"]


def run_installed(site, prefix, *argv, **options):
    """Runs with only the prefix's programs on the PATH, so a client starts that daemon."""
    env = {**site.env, "PATH": f"{prefix}/bin:/usr/bin:/bin",
           "LD_LIBRARY_PATH": str(next(prefix.glob("lib/**/libtaskloom.so")).parent)}
    return shell(*argv, env=env, **{"cwd": site.work, **options})


def assert_complete(site, prefix):
    for pattern in ["include/taskloom.h", "include/taskloom_kernel.h", "lib/**/libtaskloom.so.0",
                    "lib/systemd/system/taskloom.socket", "lib/systemd/user/taskloom.service",
                    "lib/sysusers.d/taskloom.conf", "share/man/man1/taskloom.1*",
                    "share/man/man8/taskloomd.8*", "share/bash-completion/completions/taskloom",
                    "share/zsh/vendor-completions/_taskloom", "share/taskloom/proto/graph.proto"]:
        assert list(prefix.glob(pattern)), pattern
    demo = run_installed(site, prefix, prefix / "share/taskloom/examples/demo/run.sh", cwd=SOURCE)
    assert "lib/engine" in demo and "SHA-256" in demo
    tensors = site.file({"tasks": {"p": {"kernel": "matmul", "in": [[[1.0, 2.0]], [[3.0], [4.0]]]}},
                         "outputs": ["p"]})
    assert "11.0" in run_installed(site, prefix, "taskloom", "run", tensors)


@pytest.fixture(scope="module")
def installed():
    """Fetches a fresh clone into another project, installs from there, and deletes the build."""
    if not (SOURCE / ".git").exists():
        pytest.skip("this tree is no git clone")
    with Site() as site:
        commit = shell("git", "-C", SOURCE, "rev-parse", "HEAD").strip()
        programs = build_with_cmake(site.root / "fetching", f"""
            include(FetchContent)
            FetchContent_Declare(Taskloom GIT_REPOSITORY file://{SOURCE} GIT_TAG {commit})
            FetchContent_MakeAvailable(Taskloom)""")
        prefix = site.root / "prefix"
        shell("cmake", "--install", site.root / "fetching" / "build", "--prefix", prefix)
        fetched = [shutil.copy(program, site.root) for program in programs]
        shutil.rmtree(site.root / "fetching")
        yield prefix, fetched


def test_a_prefix_works_with_its_build_tree_gone(site, installed):
    prefix, _ = installed
    assert_complete(site, prefix)
    assert f"={prefix}/bin/taskloomd" in (prefix / "lib/systemd/system/taskloom.service").read_text()


def test_programs_outside_the_tree_build_in_every_usual_way(site, installed):
    prefix, programs = installed
    programs = programs + build_with_cmake(site.root / "finding", "find_package(Taskloom 0.1 REQUIRED)",
                                           f"-DCMAKE_PREFIX_PATH={prefix}")
    search = {**os.environ, "PKG_CONFIG_PATH": str(next(prefix.glob("lib/**/pkgconfig")))}
    flags = shell("pkg-config", "--cflags", "--libs", "taskloom", env=search).split()
    shell("cc", PROGRAM, "-o", site.root / "plain", *flags)
    outputs = {run_installed(site, prefix, program) for program in [*programs, site.root / "plain"]}
    assert len(outputs) == 1 and "" not in outputs


def test_the_libraries_show_only_their_own_names(installed):
    prefix, _ = installed
    for option, name in [("--dynamic", "libtaskloom.so"), ("--extern-only", "libtaskloom.a")]:
        listed = shell("nm", option, "--defined-only", "-j", next(prefix.glob(f"lib/**/{name}")))
        names = [line for line in listed.split() if not line.endswith(":")]
        assert "tl_connect" in names
        assert [name for name in names if not name.startswith("tl_")] == []


def test_the_debian_package_is_whole_and_names_its_dependencies(site):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("making a Debian package needs dpkg-dev")
    shell("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", site.root / "made", cwd=site.root)
    package = next((site.root / "made").glob("taskloom_*.deb"))
    depends = shell("dpkg-deb", "--field", package, "Depends")
    for library in ["libuv1", "libprotobuf-c1", "libjansson4", "libsqlite3-0", "libssl3", "libblis"]:
        assert library in depends
    shell("dpkg-deb", "--extract", package, site.root / "unpacked")
    assert_complete(site, site.root / "unpacked" / "usr")
