#include "broker/programs/warren-perf/options.h"

#include "broker/amqp/table.h"
#include "broker/node/spelling.h"
#include "broker/node/units.h"
#include "common/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MILLION = 1000 * 1000,
    BILLION = 1000 * MILLION,
    MAX_BODY_BYTES = 512 * 1024 * 1024,
    MAX_NAME_BYTES = 200, /* Leaves room for a queue's number and suffix. */
    DEFAULT_IN_FLIGHT = 20000,
    DEFAULT_IN_FLIGHT_BYTES = 64 * 1024 * 1024,
};

#define NOT_GIVEN UINT64_MAX
#define MAX_MESSAGES (UINT64_C(1) << 44)

static const char *const kind_words[] = {"direct", "fanout", "topic", "headers", "x-consistent-hash", NULL};
static const char *const churn_words[] = {"connections", "channels", "queues", NULL};
static const char *const truth_words[] = {"false", "true", NULL};
static const char *const flag_words[] = {"persistent", "mandatory", NULL};

struct flag;
typedef bool flag_reader(const struct flag *flag, void *field, const char *text, struct error *error);

struct flag {
    const char *name, *alias, *value; /* A row without a name is a heading. One without a value is a switch. */
    flag_reader *read;
    size_t offset;
    const char *help;
    uint64_t least, most;
    const char *const *words;
};

static bool read_number(const struct flag *flag, void *field, const char *text, struct error *error)
{
    uint64_t *number = field;
    return (slice_to_u64(slice_from(text), number) && *number >= flag->least && *number <= flag->most) ||
           error_set(error, 0, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text, flag->least,
                     flag->most);
}

static bool read_text(const struct flag *flag, void *field, const char *text, struct error *error)
{
    *(const char **)field = text;
    return !flag->most || strlen(text) <= flag->most || error_set(error, 0, "over %" PRIu64 " bytes", flag->most);
}

static bool read_word(const struct flag *flag, void *field, const char *text, struct error *error)
{
    struct buf known = {0};
    uint64_t at = 0;
    for (; flag->words[at] && strcmp(flag->words[at], text) != 0; at++)
        buf_printf(&known, "%s%s", at ? ", " : "", flag->words[at]);
    if (!flag->words[at])
        error_set(error, 0, "'%s' is not one of %.*s", text, SLICE_ARGS(buf_slice(&known)));
    buf_deinit(&known);
    *(uint64_t *)field = at;
    return flag->words[at] != NULL;
}

static bool read_truth(const struct flag *flag, void *field, const char *text, struct error *error)
{
    uint64_t word;
    bool ok = read_word(flag, &word, text, error);
    *(bool *)field = word != 0;
    return ok;
}

static bool read_message_flag(const struct flag *flag, void *field, const char *text, struct error *error)
{
    struct options *options = CONTAINER_OF(field, struct options, persistent);
    uint64_t word;
    bool ok = read_word(flag, &word, text, error);
    *(word ? &options->mandatory : &options->persistent) = true;
    return ok;
}

static bool read_urls(UNUSED const struct flag *flag, void *field, const char *text, struct error *error)
{
    struct urls *urls = field;
    for (struct slice rest = slice_from(text); rest.data;) {
        urls->items = xrealloc(urls->items, ++urls->count * sizeof *urls->items);
        if (!url_parse(text_cut(&rest, ','), &urls->items[urls->count - 1], error))
            return false;
    }
    return true;
}

static bool read_sizes(UNUSED const struct flag *flag, void *field, const char *text, struct error *error)
{
    struct sizes *sizes = field;
    *sizes = (struct sizes){0};
    for (struct slice rest = slice_from(text); rest.data;) {
        if (sizes->count == OPTIONS_MAX_SIZES)
            return error_set(error, 0, "more than %d sizes", OPTIONS_MAX_SIZES);
        struct slice item = slice_copy(text_cut(&rest, ','));
        uint64_t bytes = 0;
        bool ok =
            (units_bytes((const char *)item.data, &bytes) && bytes >= MIN_BODY_BYTES && bytes <= MAX_BODY_BYTES) ||
            error_set(error, 0, "'%.*s' is not a size from %d to 512MiB", SLICE_ARGS(item), MIN_BODY_BYTES);
        slice_free(item);
        if (!ok)
            return false;
        sizes->bytes[sizes->count++] = bytes;
        sizes->largest = max_u64(sizes->largest, bytes);
    }
    return true;
}

static bool cut_pair(struct slice *rest, struct slice *key, struct slice *value, struct error *error)
{
    *value = text_cut(rest, ',');
    *key = text_cut(value, '=');
    return (value->data && key->size && key->size <= UINT8_MAX) ||
           error_set(error, 0, "'%.*s' is not KEY=VALUE with a key of 1 to 255 bytes", SLICE_ARGS(*key));
}

/* A value that looks like an integer or a truth value is one. */
static void put_typed(struct buf *table, struct slice key, struct slice value)
{
    bool negative = slice_starts_with(value, SLICE("-"));
    uint64_t number;
    if (slice_to_u64(slice_of(value.data + negative, value.size - negative), &number) && number <= INT64_MAX)
        table_put_integer(table, key, negative ? -(int64_t)number : (int64_t)number);
    else if (slice_equal(value, SLICE("true")) || slice_equal(value, SLICE("false")))
        table_put_bool(table, key, slice_equal(value, SLICE("true")));
    else
        table_put_text(table, key, value);
}

static bool read_table(UNUSED const struct flag *flag, void *field, const char *text, struct error *error)
{
    for (struct slice rest = slice_from(text), key, value; rest.data;) {
        if (!cut_pair(&rest, &key, &value, error))
            return false;
        put_typed(field, key, value);
    }
    return true;
}

static bool set_property(struct options *options, struct slice key, struct slice value, struct error *error)
{
    struct properties *p = &options->properties;
    const struct {
        const char *name;
        uint16_t bit;
        struct slice *text;
        uint8_t *octet;
    } known[] = {
        {"contentType", PROPERTY_CONTENT_TYPE, &p->content_type, NULL},
        {"contentEncoding", PROPERTY_CONTENT_ENCODING, &p->content_encoding, NULL},
        {"deliveryMode", PROPERTY_DELIVERY_MODE, NULL, &p->delivery_mode},
        {"priority", PROPERTY_PRIORITY, NULL, &p->priority},
        {"correlationId", PROPERTY_CORRELATION_ID, &p->correlation_id, NULL},
        {"replyTo", PROPERTY_REPLY_TO, &p->reply_to, NULL},
        {"expiration", PROPERTY_EXPIRATION, &p->expiration, NULL},
        {"messageId", PROPERTY_MESSAGE_ID, &p->message_id, NULL},
        {"type", PROPERTY_TYPE, &p->type, NULL},
        {"userId", PROPERTY_USER_ID, &p->user_id, NULL},
        {"appId", PROPERTY_APP_ID, &p->app_id, NULL},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!slice_equal(key, slice_from(known[i].name)))
            continue;
        uint64_t number = value.size;
        if ((known[i].octet && !slice_to_u64(value, &number)) || number > UINT8_MAX)
            return error_set(error, 0, "%s takes %s", known[i].name, known[i].octet ? "0 to 255" : "up to 255 bytes");
        if (known[i].octet)
            *known[i].octet = (uint8_t)number;
        if (known[i].text)
            *known[i].text = value;
        p->present |= known[i].bit;
        return true;
    }
    put_typed(&options->own_headers, key, value);
    return true;
}

static bool read_properties(UNUSED const struct flag *flag, void *field, const char *text, struct error *error)
{
    struct options *options = CONTAINER_OF(field, struct options, properties);
    for (struct slice rest = slice_from(text), key, value; rest.data;)
        if (!cut_pair(&rest, &key, &value, error) || !set_property(options, key, value, error))
            return false;
    return true;
}

#define AT(field) .offset = offsetof(struct options, field)
#define NUMBER(field, from, to) "N", read_number, AT(field), .least = (from), .most = (to)
#define NAME(field) "NAME", read_text, AT(field), .most = MAX_NAME_BYTES

static const struct flag flags[] = {
    {.help = "Brokers"},
    {"--uri", "-h", "URI", read_urls, AT(uris), .help = "amqp[s]://USER:PASSWORD@HOST:PORT/VHOST (amqp://localhost)"},
    {"--uris", "-H", "URI,...", read_urls, AT(uris),
     .help = "Deal the connections among these; declare through the first"},
    {"--producer-uris", NULL, "URI,...", read_urls, AT(producer_uris), .help = "Where producers connect instead"},
    {"--consumer-uris", NULL, "URI,...", read_urls, AT(consumer_uris), .help = "Where consumers connect instead"},
    {"--tls-ca", NULL, "FILE", read_text, AT(tls_ca), .help = "Authorities to trust (the system's)"},
    {"--tls-cert", NULL, "FILE", read_text, AT(tls_cert), .help = "The client's certificate"},
    {"--tls-key", NULL, "FILE", read_text, AT(tls_key), .help = "Its key, unless that is in the same file"},
    {"--tls-insecure", AT(tls_insecure), .help = "Do not verify the broker's certificate"},
    {"--sasl-external", "-se", AT(sasl_external), .help = "Log in with the certificate"},

    {.help = "Load"},
    {"--producers", "-x", NUMBER(producers, 0, MILLION), .help = "Publishing connections (1)"},
    {"--consumers", "-y", NUMBER(consumers, 0, MILLION), .help = "Consuming connections (1)"},
    {"--idle-connections", NULL, NUMBER(idle_connections, 0, MILLION), .help = "Connections that only open a channel"},
    {"--time", "-z", NUMBER(time_s, 0, BILLION), .help = "Seconds to publish for (until Ctrl-C)"},
    {"--pmessages", "-C", NUMBER(pmessages, 0, MAX_MESSAGES), .help = "Messages for each producer to send"},
    {"--cmessages", "-D", NUMBER(cmessages, 0, MAX_MESSAGES), .help = "Messages for each consumer to take"},
    {"--rate", "-r", NUMBER(rate, 0, BILLION), .help = "Messages a second from each producer (no limit)"},
    {"--in-flight", NULL, NUMBER(in_flight, 0, BILLION),
     .help = "Most messages sent and not yet received (20000, or 64 MiB)"},
    {"--backlog", AT(backlog), .help = "Start the consumers when the producers have finished"},
    {"--reply", AT(reply), .help = "Answer each message by direct reply-to; time the round trip"},
    {"--churn", NULL, "WHAT", read_word, AT(churn), .help = "Open and close connections, channels or queues instead",
     .words = churn_words},

    {.help = "Producers"},
    {"--size", "-s", "SIZE,...", read_sizes, AT(sizes), .help = "Body size, such as 300 or 4k; several are mixed (16)"},
    {"--flag", "-f", "FLAG", read_message_flag, AT(persistent), .help = "persistent or mandatory; repeatable",
     .words = flag_words},
    {"--confirm", "-c", NUMBER(confirm, 0, BILLION), .help = "Use confirms, with at most N outstanding for each"},
    {"--ptxsize", "-m", NUMBER(ptxsize, 0, BILLION), .help = "Publish in transactions of N messages"},
    {"--headers", NULL, NUMBER(headers, 0, 4000), .help = "Add N headers to each message"},
    {"--message-properties", "-mp", "K=V,...", read_properties, AT(properties),
     .help = "Such as priority=5,contentType=a/b; other keys are headers"},
    {"--numbered", NULL, AT(numbered), .help = "Give each message its own message-id, and each ten a header 'key'"},
    {"--priorities", NULL, NUMBER(priorities, 1, UINT8_MAX), .help = "Use priority queues, and priorities 1 to N"},

    {.help = "Consumers"},
    {"--autoack", "-a", AT(autoack), .help = "Consume without acknowledgements"},
    {"--qos", "-q", NUMBER(qos, 0, UINT16_MAX), .help = "Prefetch for each consumer (no limit)"},
    {"--global-qos", "-Q", NUMBER(global_qos, 0, UINT16_MAX), .help = "Prefetch for each channel (no limit)"},
    {"--multi-ack-every", "-A", NUMBER(multi_ack_every, 0, MILLION), .help = "Acknowledge N messages at once"},
    {"--shuffle-acks", NULL, NUMBER(shuffle_acks, 0, MILLION), .help = "Acknowledge each N messages in random order"},
    {"--ctxsize", "-n", NUMBER(ctxsize, 0, MILLION), .help = "Acknowledge in transactions of N messages"},
    {"--nack", "-na", AT(nack), .help = "Nack every delivery"},
    {"--nack-percent", NULL, NUMBER(nack_percent, 0, 100), .help = "Nack this share of the deliveries"},
    {"--requeue", "-re", "BOOL", read_truth, AT(requeue), .help = "Whether a nack requeues (true)",
     .words = truth_words},
    {"--polling", "-po", AT(polling), .help = "Use basic.get"},
    {"--polling-interval", "-pi", NUMBER(polling_interval_ms, 0, BILLION), .help = "Milliseconds between gets (0)"},
    {"--consumer-args", "-ca", "K=V,...", read_table, AT(consumer_args), .help = "Such as x-priority=10"},

    {.help = "Queues and exchanges"},
    {"--queue", "-u", NAME(queue), .help = "Use this queue, and keep it (a new one, deleted afterwards)"},
    {"--queues", NULL, NUMBER(queues, 1, MILLION), .help = "Deal producers and consumers among N queues (1)"},
    {"--queue-pattern", "-qp", NAME(queue_pattern), .help = "Name the queues like perf-%d, and keep them"},
    {"--queue-pattern-from", "-qpf", NUMBER(pattern_from, 0, BILLION), .help = "The first number (1)"},
    {"--queue-pattern-to", "-qpt", NUMBER(pattern_to, 0, BILLION), .help = "The last number, instead of --queues"},
    {"--queue-args", "-qa", "K=V,...", read_table, AT(queue_args), .help = "Such as x-max-length=10"},
    {"--quorum-queue", "-qq", AT(quorum), .help = "Declare with x-queue-type=quorum"},
    {"--auto-delete", "-ad", "BOOL", read_truth, AT(auto_delete), .help = "Declare auto-delete queues (false)",
     .words = truth_words},
    {"--dead-letter-ttl", NULL, NUMBER(dead_letter_ttl_ms, 1, BILLION),
     .help = "Pass messages through queues that expire them after N ms"},
    {"--delay", NULL, NUMBER(delay_ms, 1, BILLION), .help = "Delay messages by N ms in an x-delayed-message exchange"},
    {"--delay-spread", NULL, NUMBER(delay_spread_ms, 0, BILLION), .help = "Add up to N ms to each delay, at random"},
    {"--type", "-t", "TYPE", read_word, AT(kind), .help = "direct, fanout, topic, headers or x-consistent-hash (none)",
     .words = kind_words},
    {"--exchange", "-e", NAME(exchange), .help = "Use this exchange, and keep it (a new one, given --type)"},
    {"--routing-key", "-k", NAME(routing_key), .help = "For one queue (made from the queue's name)"},
    {"--bindings", NULL, NUMBER(bindings, 1, MILLION), .help = "Bindings for each queue, all used in turn (1)"},
    {"--predeclared", "-p", AT(predeclared), .help = "Declare and bind nothing"},

    {.help = "Results"},
    {"--no-check", AT(no_check), .help = "Do not expect every message to arrive"},
    {"--timeout", NULL, NUMBER(timeout_s, 1, BILLION), .help = "Give up after N seconds without progress (30)"},
    {"--interval", "-i", NUMBER(interval_s, 1, BILLION), .help = "Seconds between live lines (1)"},
    {"--quiet", AT(quiet), .help = "Print no live lines"},
    {"--json", AT(json), .help = "Print the summary as JSON, and live lines to standard error"},
    {"--help", "-?", AT(help), .help = "Show this"},
    {"--version", "-v", AT(version), .help = "Show the version"},
};

void options_print_help(void)
{
    puts("Usage: warren-perf [FLAG...]\n\n"
         "Puts load on any AMQP 0-9-1 broker, shows rates and latency, and checks that what it sent arrived.\n"
         "Defaults are in brackets.");
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!flag->name) {
            printf("\n%s:\n", flag->help);
            continue;
        }
        int width = printf("  %3s%s %s %s", flag->alias ? flag->alias : "", flag->alias ? "," : " ", flag->name,
                           flag->value ? flag->value : "");
        printf("%*s%s\n", 37 - width, "", flag->help);
    }
    puts("\nExamples:\n"
         "  warren-perf -z 10 -s 1k -f persistent -c 1000 -q 1000    Safe messaging, as fast as it goes\n"
         "  warren-perf -z 10 -r 5000 --json                         Latency at a fixed rate\n\n"
         "Exits with 0, or 1 if messages were lost or damaged, 64 for a bad flag, 69 if the broker failed the run.");
}

const char *options_kind_name(const struct options *options)
{
    return kind_words[options->kind];
}

static const struct flag *find_flag(struct slice name, struct error *error)
{
    const struct flag *nearest = NULL;
    size_t least = SIZE_MAX;
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!flag->name)
            continue;
        if (slice_equal(name, slice_from(flag->name)) || (flag->alias && slice_equal(name, slice_from(flag->alias))))
            return flag;
        size_t distance = spelling_distance(name, slice_from(flag->name));
        if (distance < least) {
            least = distance;
            nearest = flag;
        }
    }
    if (!slice_starts_with(name, SLICE("-")))
        error_set(error, 0, "an argument has no flag before it; a broker's address goes after --uri");
    else if (nearest && least <= name.size / 3)
        error_set(error, 0, "unknown flag %.*s; did you mean %s?", SLICE_ARGS(name), nearest->name);
    else
        error_set(error, 0, "unknown flag %.*s; --help lists them", SLICE_ARGS(name));
    return NULL;
}

static bool read_flags(char **arguments, struct options *out, struct error *error)
{
    while (*arguments) {
        struct slice joined = slice_from(*arguments++);
        struct slice name = text_cut(&joined, '=');
        /* -h is PerfTest's --uri, but alone it is a call for help. */
        const struct flag *flag =
            find_flag(slice_equal(name, SLICE("-h")) && !joined.data && !*arguments ? SLICE("--help") : name, error);
        if (!flag)
            return false;
        void *field = (char *)out + flag->offset;
        if (!flag->value) {
            if (joined.data)
                return error_set(error, 0, "%s takes no value", flag->name);
            *(bool *)field = true;
            continue;
        }
        const char *text = joined.data ? (const char *)joined.data : *arguments++;
        if (!text)
            return error_set(error, 0, "%s needs a value: %s", flag->name, flag->value);
        struct error cause;
        if (!flag->read(flag, field, text, &cause))
            return error_set(error, 0, "%s: %s", flag->name, cause.text);
    }
    return true;
}

static void fill_defaults(struct options *o)
{
    if (o->nack)
        o->nack_percent = 100;
    if (o->exchange && (!*o->exchange || strcmp(o->exchange, "amq.default") == 0))
        o->exchange = NULL;
    if ((o->exchange || o->delay_ms) && o->kind == KIND_NONE)
        o->kind = KIND_DIRECT;
    if (o->pattern_to != NOT_GIVEN)
        o->queues = o->pattern_to - o->pattern_from + 1;
    if (o->quorum)
        table_put_text(&o->queue_args, SLICE("x-queue-type"), SLICE("quorum"));
    if (o->priorities)
        table_put_integer(&o->queue_args, SLICE("x-max-priority"), (int64_t)o->priorities);
    if (o->churn != CHURN_NONE)
        o->consumers = 0;
    o->check = !o->no_check && o->producers && o->consumers && !o->cmessages && !(o->nack_percent == 100 && o->requeue);
    if (o->in_flight == NOT_GIVEN) {
        uint64_t fitting = min_u64(DEFAULT_IN_FLIGHT, DEFAULT_IN_FLIGHT_BYTES / o->sizes.largest);
        o->in_flight =
            o->check && !o->backlog && !o->delay_ms ? max_u64(fitting, o->producers * max_u64(o->ptxsize, 1)) : 0;
    }
    if (!o->uris.count) {
        const struct urls *given = o->producer_uris.count ? &o->producer_uris : &o->consumer_uris;
        struct error unused;
        read_urls(NULL, &o->uris, "amqp://", &unused);
        if (given->count)
            o->uris.items[0] = given->items[0];
    }
}

static bool consistent(const struct options *o, struct error *error)
{
    uint64_t held = max_u64(o->multi_ack_every, o->shuffle_acks), batch = held + o->ctxsize - (held && o->ctxsize);
    bool keyed = o->kind != KIND_NONE && o->kind != KIND_FANOUT && o->kind != KIND_HASH;
    const char *number = o->queue_pattern ? strstr(o->queue_pattern, "%d") : NULL;
    const struct {
        bool wrong;
        const char *why;
    } rules[] = {
        {!o->producers && !o->consumers && !o->idle_connections, "there are no producers and no consumers"},
        {o->confirm && o->ptxsize, "a channel cannot have both --confirm and --ptxsize"},
        {o->autoack && (batch || o->nack_percent), "--autoack leaves nothing to acknowledge or nack"},
        {o->multi_ack_every && o->shuffle_acks, "choose --multi-ack-every or --shuffle-acks"},
        {(o->qos && batch > o->qos) || (o->global_qos && batch > o->global_qos),
         "the prefetch is smaller than a batch of acknowledgements, so consumers would wait for ever"},
        {o->queue && !*o->queue, "--queue needs a name"},
        {o->queue && (o->queue_pattern || o->queues != 1),
         "--queue names one queue; name several with --queue-pattern"},
        {o->queue_pattern && !number, "--queue-pattern needs %d where the number goes"},
        {!o->queues || o->queues > MILLION, "--queue-pattern-from and -to must span 1 to 1000000 queues"},
        {o->predeclared && !o->queue && !o->queue_pattern && (o->consumers || !o->exchange),
         "--predeclared needs --queue or --queue-pattern"},
        {o->predeclared && o->kind != KIND_NONE && !o->exchange, "--predeclared with --type needs --exchange"},
        {o->bindings > 1 && !keyed, "--bindings needs --type direct, topic or headers"},
        {o->routing_key && (o->bindings > 1 || (o->queues > 1 && o->kind != KIND_FANOUT)),
         "--routing-key is for one queue with one binding"},
        {o->routing_key && o->kind == KIND_HASH, "--type x-consistent-hash gives each message a key of its own"},
        {o->delay_spread_ms && !o->delay_ms, "--delay-spread needs --delay"},
        {o->reply && (o->kind == KIND_FANOUT || !o->consumers || o->nack_percent),
         "--reply needs consumers, and goes with neither --type fanout nor nacks"},
        {o->backlog && !o->pmessages && !o->time_s, "--backlog needs --pmessages or --time"},
        {o->in_flight && (!o->check || o->backlog),
         "--in-flight needs producers and consumers that run together and take every message"},
        {o->in_flight && o->in_flight < o->producers * o->ptxsize,
         "--in-flight is too small for every producer to fill a transaction"},
        {o->churn != CHURN_NONE && (o->rate || !o->producers), "--churn needs producers, and takes no --rate"},
        {o->tls_key && !o->tls_cert, "--tls-key needs --tls-cert"},
        {o->sasl_external && !o->tls_cert, "--sasl-external needs --tls-cert"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].wrong)
            return error_set(error, 0, "%s", rules[i].why);
    return true;
}

bool options_read(char **arguments, struct options *out, struct error *error)
{
    *out = (struct options){
        .producers = 1,
        .consumers = 1,
        .in_flight = NOT_GIVEN,
        .churn = CHURN_NONE,
        .sizes = {{MIN_BODY_BYTES}, 1, MIN_BODY_BYTES},
        .requeue = true,
        .queues = 1,
        .pattern_from = 1,
        .pattern_to = NOT_GIVEN,
        .kind = KIND_NONE,
        .bindings = 1,
        .interval_s = 1,
        .timeout_s = 30,
    };
    if (!read_flags(arguments, out, error))
        return false;
    fill_defaults(out);
    return out->help || out->version || consistent(out, error);
}

void options_deinit(struct options *options)
{
    free(options->uris.items);
    free(options->producer_uris.items);
    free(options->consumer_uris.items);
    buf_deinit(&options->own_headers);
    buf_deinit(&options->consumer_args);
    buf_deinit(&options->queue_args);
}
