#include "common/log.h"

#include "common/buf.h"
#include "common/utf8.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <time.h>

/* A pipe that has any room takes a line of this size whole. */
enum { LINE_BYTES = PIPE_BUF, ENDING_BYTES = 16, WAIT_MS = 50, WAIT_EVERY_MS = 1000 };

static const struct {
    const char *name;
    enum log_level level;
} levels[] = {
    {"debug", LOG_LEVEL_DEBUG},    {"info", LOG_LEVEL_INFO}, {"warning", LOG_LEVEL_WARNING},
    {"error", LOG_LEVEL_ERROR},    {"none", LOG_LEVEL_NONE}, {"notice", LOG_LEVEL_WARNING},
    {"critical", LOG_LEVEL_ERROR},
};

bool log_level_named(const char *name, enum log_level *out)
{
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (strcmp(levels[i].name, name) == 0) {
            *out = levels[i].level;
            return true;
        }
    }
    return false;
}

static void put_time(struct buf *line)
{
    struct timespec now;
    struct tm utc;
    char text[32];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    buf_printf(line, "%.*s.%03ldZ", (int)size, text, now.tv_nsec / 1000000);
}

static void put_escaped(struct buf *line, struct slice text, bool json)
{
    size_t at = 0;
    while (at < text.size && line->size < LINE_BYTES - ENDING_BYTES) {
        uint32_t point;
        size_t size = utf8_first(slice_of(text.data + at, text.size - at), &point);
        if (!size)
            buf_printf(line, json ? "\\\\x%02x" : "\\x%02x", text.data[at]);
        else if (utf8_unprintable(point))
            buf_printf(line, json || size > 1 ? "\\u%04x" : "\\x%02x", point);
        else if (json && (point == '"' || point == '\\'))
            buf_printf(line, "\\%c", (int)point);
        else
            buf_put(line, slice_of(text.data + at, size));
        at += max_u64(size, 1);
    }
    if (at < text.size)
        buf_put(line, SLICE("..."));
}

static void put_line(const struct log *log, enum log_level level, struct slice text)
{
    struct buf line = {0};
    buf_put(&line, log->json ? SLICE("{\"time\":\"") : SLICE(""));
    put_time(&line);
    buf_printf(&line, log->json ? "\",\"level\":\"%s\",\"msg\":\"" : " [%s] ", levels[level].name);
    put_escaped(&line, text, log->json);
    buf_put(&line, log->json ? SLICE("\"}\n") : SLICE("\n"));
    /* There is nowhere to report a failure. */
    (void)fwrite(line.data, 1, line.size, log->file);
    (void)fflush(log->file);
    buf_deinit(&line);
}

static bool has_room(const struct log *log)
{
    struct pollfd wanted = {.fd = fileno(log->file), .events = POLLOUT};
    if (!log->losses || poll(&wanted, 1, 0) > 0)
        return true;
    uint64_t now_ms = system_now_us() / 1000;
    if (now_ms < log->losses->next_wait_ms)
        return false;
    log->losses->next_wait_ms = now_ms + WAIT_EVERY_MS;
    return poll(&wanted, 1, WAIT_MS) > 0;
}

static void report_losses(const struct log *log)
{
    struct log_losses *losses = log->losses;
    if (!losses || losses->total == losses->reported || !has_room(log))
        return;
    struct buf text = {0};
    buf_printf(&text, "dropped %" PRIu64 " lines, because the log was not being read",
               losses->total - losses->reported);
    put_line(log, LOG_LEVEL_WARNING, buf_slice(&text));
    buf_deinit(&text);
    losses->reported = losses->total;
}

void log_write(const struct log *log, enum log_level level, const char *format, ...)
{
    if (level < log->level || level >= LOG_LEVEL_NONE)
        return;
    struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);

    flockfile(log->file);
    report_losses(log);
    if (has_room(log))
        put_line(log, level, buf_slice(&text));
    else
        log->losses->total++;
    funlockfile(log->file);
    buf_deinit(&text);
}
