/* The files that tasks declare, spelt so that two names of one file are equal as text. */
#ifndef TASKLOOM_GRAPH_FILES_H
#define TASKLOOM_GRAPH_FILES_H

#include "base/text.h"
#include "graph/graph.h"

/* `path` lasts for the call. False stops the visit. */
typedef bool file_visitor(void *data, uint32_t task, struct span path);

/* Visits every path under KEY_READS or KEY_WRITES of a validated graph whose commands start in
 * `directory`. False if it was stopped, or without memory. */
bool files_visit(const struct graph *graph, enum graph_key key, const char *directory,
                 file_visitor *visit, void *data);

#endif
