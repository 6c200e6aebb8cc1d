#include "common/log_gate.h"

#include "common/buf.h"

#include <inttypes.h>

enum { PERIOD_MS = 10000, PERIOD_LINES = 500 };

void log_gate_deinit(struct log_gate *gate)
{
    timer_stop(&gate->summary);
    if (gate->lines > PERIOD_LINES)
        log_warning(gate->log, "left out %" PRIu64 " lines about %s: there were more than %d in %d s",
                    gate->lines - PERIOD_LINES, gate->subject, PERIOD_LINES, PERIOD_MS / 1000);
    gate->lines = 0;
}

static void on_summary(struct timer *timer)
{
    log_gate_deinit(CONTAINER_OF(timer, struct log_gate, summary));
}

static bool admit(struct log_gate *gate)
{
    uint64_t now_ms = loop_now_ms(gate->loop);
    if (now_ms >= gate->period_ends_ms) {
        log_gate_deinit(gate);
        gate->period_ends_ms = now_ms + PERIOD_MS;
    }
    if (++gate->lines == PERIOD_LINES + 1)
        timer_start(gate->loop, &gate->summary, gate->period_ends_ms - now_ms, on_summary);
    return gate->lines <= PERIOD_LINES;
}

void log_gated(struct log_gate *gate, enum log_level level, const char *format, ...)
{
    gate->offered++;
    if (level < gate->level || level < gate->log->level || !admit(gate))
        return;
    struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    log_write(gate->log, level, "%.*s", SLICE_ARGS(buf_slice(&text)));
    buf_deinit(&text);
}
