#include "common/log.h"

#include "common/buf.h"

#include <time.h>

static void put_time(struct buf *line)
{
    struct timespec now;
    struct tm utc;
    char text[32];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    buf_printf(line, "%.*s.%03ldZ", (int)size, text, now.tv_nsec / 1000000);
}

static void put_escaped(struct buf *line, struct slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        /* Terminals also obey U+0080 to U+009F, which UTF-8 writes as C2 80 to C2 9F. */
        if (byte == 0xc2 && i + 1 < text.size && (text.data[i + 1] & 0xe0) == 0x80)
            buf_printf(line, "\\u%04x", text.data[++i]);
        else if (byte < ' ' || byte == 0x7f)
            buf_printf(line, "\\x%02x", byte);
        else
            buf_u8(line, byte);
    }
}

void log_write(const struct log *log, enum log_level level, const char *format, ...)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if (level < log->level || level >= LOG_LEVEL_NONE)
        return;
    struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);

    struct buf line = {0};
    put_time(&line);
    buf_printf(&line, " [%s] ", names[level]);
    put_escaped(&line, buf_slice(&text));
    buf_u8(&line, '\n');
    /* One call keeps the lines of different threads apart. There is nowhere to report a failure. */
    (void)fwrite(line.data, 1, line.size, log->file);
    (void)fflush(log->file);
    buf_deinit(&line);
    buf_deinit(&text);
}
