#include "broker/programs/warrenctl/console.h"

#include "broker/node/spelling.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

void console_say(const char *label, const char *text)
{
    struct buf line = {0};
    spelling_put_visible(&line, slice_from(text));
    fprintf(stderr, "%s: %.*s\n", label, SLICE_ARGS(buf_slice(&line)));
    buf_deinit(&line);
}

int console_fail(int status, const struct error *error)
{
    console_say("Error", error->text);
    return status;
}

int console_emit(struct buf *text, const char *path)
{
    umask(S_IRWXG | S_IRWXO); /* Exported definitions hold password hashes. */
    FILE *file = path ? fopen(path, "w") : stdout;
    bool written = file && (!text->size || fwrite(text->data, 1, text->size, file) == text->size);
    written = file && (path ? fclose(file) : fflush(file)) == 0 && written;
    bool unread = !written && errno == EPIPE; /* As after `| head`, which needs no complaint. */
    struct error error;
    if (!written)
        error_set(&error, 0, "cannot write to %s: %s", path ? path : "standard output", strerror(errno));
    buf_deinit(text);
    return written ? EX_OK : unread ? EX_IOERR : console_fail(EX_IOERR, &error);
}
