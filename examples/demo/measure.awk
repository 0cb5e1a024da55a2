# Prints one C file's folder and how many of its lines aren't blank.
NF { lines++ }
END {
    folder = FILENAME
    sub(/^\.\//, "", folder)
    if (!sub(/\/[^\/]*$/, "", folder))
        folder = "."
    print folder, lines + 0
}
