/* The tables of the store's format, and every statement that runs on them. */
#ifndef TASKLOOM_STORE_SCHEMA_H
#define TASKLOOM_STORE_SCHEMA_H

#include "store/database.h"

extern const char schema_tables[];
extern const char *const schema_statements[SQL_COUNT];

#endif
