#!/bin/sh
# Builds the alignment and its plugin, and aligns two files: run.sh FILE FILE
set -eu
here=$(dirname "$(readlink -f "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The library is beside the `taskloom` on the PATH. The headers are too, unless that is a build tree.
prefix=$(dirname "$(dirname "$(readlink -f "$(command -v taskloom)")")")
compile() {
    ${CC:-cc} -O2 -I"$prefix/include" -I"$here/../../client/include" -I"$here/../../lib/kernels" "$@"
}
compile -shared -fPIC -o "$work/align.so" "$here/kernels.c"
compile -o "$work/align" "$here/align.c" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -ltaskloom
"$work/align" "$work/align.so" "$@"
