#include "broker/programs/warrenctl/options.h"

const struct option options[OPTIONS] = {
    [OPTION_NODE] = {"--node", "-n", "HOST:PORT", "A node's cluster port ($WARREN_NODE, or localhost:25672)"},
    [OPTION_COOKIE_FILE] = {"--cookie-file", NULL, "FILE",
                            "Its cookie ($WARREN_NODE_COOKIE_FILE, ~/.warren.cookie, or the service's)"},
    [OPTION_VHOST] = {"--vhost", "-p", "VHOST", "The virtual host (/)"},
    [OPTION_TIMEOUT] = {"--timeout", "-t", "SECONDS", "How long to wait, or infinity"},
    [OPTION_FORMATTER] = {"--formatter", NULL, "NAME", "table (tabs), pretty_table (as on a terminal), csv or json"},
    [OPTION_QUIET] = {"--quiet", "-q", NULL, "Print only the result"},
    [OPTION_NO_HEADERS] = {"--no-table-headers", NULL, NULL, "Leave out the names of columns"},
    [OPTION_SILENT] = {"--silent", "-s", NULL, "Both of those"},
    [OPTION_HELP] = {"--help", "-h", NULL, "Describe the command"},
    [OPTION_VERSION] = {.name = "--version"},
    [OPTION_HEADERS] = {.name = "--table-headers"},
    [OPTION_LONG_NAMES] = {.name = "--longnames", .letter = "-l"},
    [OPTION_ERLANG_COOKIE] = {.name = "--erlang-cookie"},
};

const char *const format_names[FORMATS] = {"table", "pretty_table", "csv", "json"};

enum option_id option_find(struct slice name)
{
    if (slice_equal(name, SLICE("-?")))
        return OPTION_HELP;
    enum option_id id = 0;
    while (id < OPTIONS && !slice_equal(name, slice_from(options[id].name)) &&
           !(options[id].letter && slice_equal(name, slice_from(options[id].letter))))
        id++;
    return id;
}
