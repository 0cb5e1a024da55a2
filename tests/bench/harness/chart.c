#include "harness/chart.h"

#include "base/io.h"
#include "harness/bench.h"

enum {
    PLOT_WIDTH = 340,
    PLOT_HEIGHT = 240,
    LEFT = 64,
    TOP = 36,
    PANEL_WIDTH = 420,
    HEIGHT = 356
};

/* Okabe and Ito's colours, which stay apart for colour-blind readers. */
static const char *const colours[CHART_SERIES] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7"};

static double x_of(double task_ns)
{
    return log10(task_ns / chart_length(0)) / CHART_DECADES * PLOT_WIDTH;
}

static double y_of(double efficiency)
{
    return (1 - efficiency) * PLOT_HEIGHT;
}

static void label(struct buffer *svg, double x, double y, const char *anchor, const char *text)
{
    buffer_printf(svg, "<text x='%.0f' y='%.0f' text-anchor='%s'>%s</text>\n", x, y, anchor, text);
}

static void draw_axes(struct buffer *svg, const char *title)
{
    static const char *const lengths[CHART_DECADES + 1] = {"10 ns", "100 ns", "1 µs", "10 µs"};
    static const char *const shares[] = {"0", "25%", "50%", "75%", "100%"};
    for (int decade = 0; decade <= CHART_DECADES; decade++) {
        double x = (double)decade * PLOT_WIDTH / CHART_DECADES;
        buffer_printf(svg, "<path d='M%.0f 0V%d' stroke='#ddd'/>\n", x, PLOT_HEIGHT);
        label(svg, x, PLOT_HEIGHT + 18, "middle", lengths[decade]);
    }
    for (int quarter = 0; quarter <= 4; quarter++) {
        double y = y_of(quarter / 4.0);
        buffer_printf(svg, "<path d='M0 %.0fH%d' stroke=%s/>\n", y, PLOT_WIDTH,
                      quarter == 2 ? "'#555' stroke-dasharray='4 3'" : "'#ddd'");
        label(svg, -6, y + 4, "end", shares[quarter]);
    }
    label(svg, PLOT_WIDTH / 2.0, -14, "middle", title);
    label(svg, PLOT_WIDTH / 2.0, PLOT_HEIGHT + 38, "middle", "task length");
    buffer_printf(svg,
                  "<text transform='translate(-46 %d) rotate(-90)' text-anchor='middle'>"
                  "efficiency</text>\n",
                  PLOT_HEIGHT / 2);
}

static void draw_series(struct buffer *svg, const struct chart_series *series, size_t index)
{
    buffer_printf(svg, "<polyline fill='none' stroke='%s' stroke-width='%d' points='",
                  colours[index], index == 0 ? 3 : 2);
    for (size_t step = 0; step < CHART_POINTS; step++)
        if (!isnan(series->efficiency[step]))
            buffer_printf(svg, "%.1f,%.1f ", x_of(series->task_ns[step]),
                          y_of(series->efficiency[step]));
    buffer_append_text(svg, "'/>\n");
}

static void draw_legend(struct buffer *svg, const struct chart_panel *panel)
{
    int x = LEFT;
    for (size_t i = 0; i < CHART_SERIES; i++) {
        if (isnan(panel->series[i].efficiency[0]))
            continue;
        buffer_printf(svg, "<path d='M%d %dh24' stroke='%s' stroke-width='3'/>\n", x, HEIGHT - 18,
                      colours[i]);
        label(svg, x + 30, HEIGHT - 14, "start", panel->series[i].name);
        x += 150;
    }
}

void chart_write(const char *path, const struct chart_panel *panels, size_t count)
{
    struct buffer svg = {0};
    buffer_printf(&svg,
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%zu' height='%d' "
                  "font-family='sans-serif' font-size='13'>\n"
                  "<title>Efficiency against task length</title>\n"
                  "<rect width='100%%' height='100%%' fill='white'/>\n",
                  count * PANEL_WIDTH + 16, HEIGHT);
    for (size_t panel = 0; panel < count; panel++) {
        buffer_printf(&svg, "<g transform='translate(%zu %d)'>\n", LEFT + panel * PANEL_WIDTH, TOP);
        draw_axes(&svg, panels[panel].title);
        for (size_t i = CHART_SERIES; i-- > 0;)
            draw_series(&svg, &panels[panel].series[i], i);
        buffer_append_text(&svg, "</g>\n");
    }
    draw_legend(&svg, panels);
    struct error error = {.message = "out of memory"};
    if (!buffer_append_text(&svg, "</svg>\n") ||
        !io_replace_file(path, svg.data, svg.size, 0644, &error))
        bench_fail("%s", error.message);
    buffer_fini(&svg);
}
