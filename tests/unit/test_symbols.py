"""A linker takes a symbol from the first member of a static library that has it, and reports no second one."""

import collections
import subprocess

from support.harness import BUILD


def test_no_global_symbol_is_defined_twice_in_the_libraries():
    libraries = [path for folder in ("lib", "proto", "client", "daemon")
                 for path in (BUILD / folder).glob("libtaskloom_*.a")]
    listing = subprocess.run(["nm", "--portability", "--print-file-name", "--extern-only", "--defined-only",
                              *libraries], check=True, capture_output=True, text=True).stdout
    places = collections.defaultdict(list)
    for line in listing.splitlines():
        member, _, symbol = line.rpartition(": ")
        name, kind = symbol.split()[:2]
        if kind in "BDRT":  # weak and common symbols may be repeated
            places[name].append(member)
    assert "store_open" in places and "engine_create" in places
    assert {name: members for name, members in places.items() if len(members) > 1} == {}
