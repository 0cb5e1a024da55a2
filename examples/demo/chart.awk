# Draws a bar for each folder in the lines that measure.awk printed.
!($1 in lines) { order[++count] = $1 }
{
    lines[$1] += $2
    files[$1]++
    if (lines[$1] > most)
        most = lines[$1]
}
END {
    printf "%-24s %5s %6s\n", "folder", "files", "lines"
    for (i = 1; i <= count; i++) {
        bar = ""
        for (j = 0; j < 40 * lines[order[i]] / most; j++)
            bar = bar "#"
        printf "%-24s %5d %6d %s\n", order[i], files[order[i]], lines[order[i]], bar
    }
}
