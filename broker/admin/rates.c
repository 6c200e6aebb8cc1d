#include "broker/admin/rates.h"

#include "broker/admin/shares.h"
#include "broker/admin/values.h"

#include <math.h>

/* A field is the sum of a run of stats. A list of them ends with an unnamed one. */
struct rate_field {
    const char *name, *details;
    enum statistic first, last;
};

/* clang-format off */
#define SUM(name, first, last) {name, name "_details", STAT_##first, STAT_##last}
/* clang-format on */
#define FIELD(name, stat) SUM(name, stat, stat)
#define TRAFFIC_FIELDS                                                                                                \
    FIELD("publish", PUBLISH), FIELD("deliver", DELIVER), FIELD("deliver_no_ack", DELIVER_NO_ACK), FIELD("get", GET), \
        FIELD("get_no_ack", GET_NO_ACK), FIELD("get_empty", GET_EMPTY), SUM("deliver_get", DELIVER, GET_NO_ACK),      \
        FIELD("ack", ACK), FIELD("redeliver", REDELIVER)
#define RECEIPT_FIELDS FIELD("confirm", CONFIRM), FIELD("return_unroutable", RETURN), FIELD("drop_unroutable", DROP)

static const struct rate_field queue_fields[] = {TRAFFIC_FIELDS, FIELD("refused", REFUSED), {0}};
static const struct rate_field channel_fields[] = {TRAFFIC_FIELDS, RECEIPT_FIELDS, {0}};
static const struct rate_field total_fields[] = {TRAFFIC_FIELDS, RECEIPT_FIELDS, FIELD("refused", REFUSED), {0}};
static const struct rate_field exchange_fields[] = {FIELD("publish_in", PUBLISH), FIELD("publish_out", ROUTED), {0}};
static const struct rate_field octet_fields[] = {
    FIELD("recv_oct", RECEIVED_OCTETS), FIELD("send_oct", SENT_OCTETS), {0}};
static const struct rate_field length_fields[] = {
    SUM("messages", READY, UNACKED), FIELD("messages_ready", READY), FIELD("messages_unacknowledged", UNACKED), {0}};
static const struct rate_field churn_fields[] = {
    FIELD("connection_created", CONNECTION_OPENED), FIELD("connection_closed", CONNECTION_CLOSED),
    FIELD("channel_created", CHANNEL_OPENED),       FIELD("channel_closed", CHANNEL_CLOSED),
    FIELD("queue_declared", QUEUE_DECLARED),        FIELD("queue_created", QUEUE_CREATED),
    FIELD("queue_deleted", QUEUE_DELETED),          {0},
};

static json_int_t total_of(const struct rate_field *field, const int64_t *totals)
{
    json_int_t total = 0;
    for (enum statistic stat = field->first; stat <= field->last; stat++)
        total += totals[stat];
    return total;
}

static json_t *rounded(double value)
{
    return json_real(round(value * 10) / 10 + 0.0); /* Adding zero turns -0.0 into 0.0. */
}

static void put_samples(const struct rate_field *field, const struct chart *chart, json_t *details)
{
    json_t *samples = json_array();
    double sum = 0;
    for (size_t i = 0; i < chart->points; i++) {
        json_int_t total = total_of(field, chart->totals[i]);
        sum += (double)total;
        json_array_append_new(samples, json_pack("{sI so}", "sample", total, "timestamp",
                                                 value_count(chart->newest_wall_ms - i * chart->step_ms)));
    }
    size_t steps = chart->points - 1;
    double change = (double)(total_of(field, chart->totals[0]) - total_of(field, chart->totals[steps]));
    json_object_set_new(details, "samples", samples);
    json_object_set_new(details, "avg", rounded(sum / (double)chart->points));
    json_object_set_new(details, "avg_rate", rounded(steps ? change * 1000 / (double)(steps * chart->step_ms) : 0));
}

/* `chart` may be NULL. */
static void put_details(const struct rate_field *field, const struct reading *reading, const struct chart *chart,
                        json_t *out)
{
    for (; field->name; field++) {
        double rate = 0;
        for (enum statistic stat = field->first; stat <= field->last; stat++)
            rate += reading->rates[stat];
        json_t *details = json_object();
        json_object_set_new_nocheck(details, "rate", rounded(rate));
        if (chart && chart->points)
            put_samples(field, chart, details);
        json_object_set_new_nocheck(out, field->details, details);
    }
}

/* Returns `out`. */
static json_t *put_fields(const struct rate_field *fields, const struct reading *reading, const struct chart *chart,
                          json_t *out)
{
    for (const struct rate_field *field = fields; field->name; field++)
        json_object_set_new_nocheck(out, field->name, json_integer(total_of(field, reading->totals)));
    put_details(fields, reading, chart, out);
    return out;
}

static void put_message_stats(const struct rate_field *fields, const struct reading *reading, json_t *row)
{
    for (const struct rate_field *field = fields; field->name; field++) {
        if (total_of(field, reading->totals)) {
            json_object_set_new(row, "message_stats", put_fields(fields, reading, NULL, json_object()));
            return;
        }
    }
}

void rates_of_queue(const struct request *request, const struct handle *queue, json_t *row)
{
    struct reading reading = {0};
    shares_add(request->shares, TOPIC_QUEUE, handle_identity(queue), &reading);
    put_message_stats(queue_fields, &reading, row);
    put_details(length_fields, &reading, NULL, row);
    json_object_set_new(row, "oldest_ready_age_ms", value_count(reading.ready_age_ms));
    json_object_set_new(row, "oldest_unacknowledged_age_ms", value_count(reading.unacked_age_ms));
}

void rates_of_exchange(const struct request *request, const struct exchange *exchange, json_t *row)
{
    struct reading reading = {0};
    shares_add(request->shares, TOPIC_EXCHANGE, exchange_identity(exchange), &reading);
    put_message_stats(exchange_fields, &reading, row);
}

void rates_of_vhost(const struct request *request, struct slice name, json_t *row)
{
    struct reading reading = {0};
    shares_add_vhost(request->shares, name, &reading);
    put_message_stats(total_fields, &reading, row);
    put_fields(length_fields, &reading, NULL, row);
    put_fields(octet_fields, &reading, NULL, row);
}

void rates_of_node(const struct request *request, uint64_t member, json_t *row)
{
    struct reading reading = {0};
    shares_add(request->shares, TOPIC_NODE, member, &reading);
    put_fields(churn_fields, &reading, NULL, row);
}

static struct reading overview_reading(const struct request *request, const json_t *vhosts)
{
    const struct cluster *cluster = request->node->cluster;
    struct reading reading = {0};
    for (size_t i = 0; !vhosts && i < cluster_size(cluster); i++)
        shares_add(request->shares, TOPIC_NODE, cluster_member_at(cluster, i)->id, &reading);
    for (size_t i = 0; i < json_array_size(vhosts); i++) {
        const json_t *name = json_array_get(vhosts, i);
        shares_add_vhost(request->shares, slice_of(json_string_value(name), json_string_length(name)), &reading);
    }
    return reading;
}

void rates_of_overview(const struct request *request, const json_t *vhosts, json_t *row)
{
    struct reading reading = overview_reading(request, vhosts);
    const struct chart *rates = vhosts ? NULL : shares_chart(request->shares, CHART_RATES);
    const struct chart *lengths = vhosts ? NULL : shares_chart(request->shares, CHART_LENGTHS);
    const int64_t *totals = reading.totals;
    json_object_set_new(row, "message_stats", put_fields(total_fields, &reading, rates, json_object()));
    json_object_set_new(row, "queue_totals", put_fields(length_fields, &reading, lengths, json_object()));
    json_object_set_new(row, "churn_rates", put_fields(churn_fields, &reading, NULL, json_object()));
    json_object_set_new(row, "object_totals",
                        json_pack("{so so so}", "connections",
                                  json_integer(totals[STAT_CONNECTION_OPENED] - totals[STAT_CONNECTION_CLOSED]),
                                  "channels", json_integer(totals[STAT_CHANNEL_OPENED] - totals[STAT_CHANNEL_CLOSED]),
                                  "consumers", json_integer(totals[STAT_CONSUMERS])));
}

void rates_of_channel(const struct meter *meter, json_t *row)
{
    struct reading reading = {0};
    reading_add_meter(&reading, meter);
    put_message_stats(channel_fields, &reading, row);
}

void rates_of_connection(const struct meter *meter, json_t *row)
{
    struct reading reading = {0};
    reading_add_meter(&reading, meter);
    put_details(octet_fields, &reading, NULL, row);
}
