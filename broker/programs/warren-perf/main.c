/* warren-perf: a load tool for any AMQP 0-9-1 broker. */
#include "broker/node/spelling.h"
#include "broker/node/version.h"
#include "broker/programs/warren-perf/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>

static int act(const struct options *options, struct error *error)
{
    int status = EXIT_SUCCESS;
    if (options->help)
        options_print_help();
    else if (options->version)
        puts("warren-perf " WARREN_VERSION);
    else
        status = run_all(options, error);
    if (status != EXIT_SUCCESS || (fflush(stdout) == 0 && !ferror(stdout)))
        return status;
    error_set(error, 0, "cannot write to standard output");
    return EX_IOERR;
}

int main(UNUSED int argc, char **argv)
{
    struct options options;
    struct error error;
    int status = options_read(argv + 1, &options, &error) ? act(&options, &error) : EX_USAGE;
    if (status != EXIT_SUCCESS) {
        struct buf line = {0};
        spelling_put_visible(&line, slice_from(error.text));
        fprintf(stderr, "warren-perf: %.*s\n", SLICE_ARGS(buf_slice(&line)));
        buf_deinit(&line);
    }
    options_deinit(&options);
    return status;
}
