#include "broker/auth/pattern.h"

#include "broker/amqp/reply.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Subjects are names of at most 255 bytes. Only runaway backtracking comes near these. */
enum { MATCH_STEPS = 100000, MATCH_HEAP_KIB = 1024 };

struct pattern {
    pcre2_code *code;
    pcre2_match_context *limits;
};

struct pattern *pattern_new(struct slice text, struct error *error)
{
    int fault = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code = pcre2_compile(text.size ? text.data : (PCRE2_SPTR) "", text.size, 0, &fault, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(fault, cause, sizeof cause);
        error_set(error, REPLY_PRECONDITION_FAILED, "invalid regular expression: %s at offset %zu of '%.*s'",
                  (const char *)cause, offset, SLICE_ARGS(text));
        return NULL;
    }
    struct pattern *pattern = xmalloc(sizeof *pattern);
    *pattern = (struct pattern){code, pcre2_match_context_create(NULL)};
    ASSERT(pattern->limits);
    pcre2_set_match_limit(pattern->limits, MATCH_STEPS);
    pcre2_set_heap_limit(pattern->limits, MATCH_HEAP_KIB);
    return pattern;
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_context_free(pattern->limits);
    pcre2_code_free(pattern->code);
    free(pattern);
}

bool pattern_matches(struct pattern *pattern, struct slice subject)
{
    /* Match data keeps its backtracking frames, which would cost each idle pattern 20 KB or more. */
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    ASSERT(match);
    int result = pcre2_match(pattern->code, subject.size ? subject.data : (PCRE2_SPTR) "", subject.size, 0, 0, match,
                             pattern->limits);
    pcre2_match_data_free(match);
    return result >= 0;
}
