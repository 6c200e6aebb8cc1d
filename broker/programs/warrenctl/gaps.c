#include "broker/programs/warrenctl/gaps.h"

#include "broker/admin/values.h"
#include "broker/programs/warrenctl/console.h"

static const struct {
    const char *operation, *columns;
} gaps[] = {
    {"list_queues", "memory messages_ram messages_ready_ram messages_unacknowledged_ram messages_persistent "
                    "message_bytes_ram message_bytes_persistent head_message_timestamp disk_reads disk_writes "
                    "consumer_utilisation consumer_capacity owner_pid exclusive_consumer_pid exclusive_consumer_tag"},
    {"list_connections", "recv_cnt send_cnt send_pend ssl_key_exchange ssl_hash peer_cert_validity "
                         "peer_cert_serial_number container_id"},
};

json_t *gaps_remove(const struct operation *operation, json_t *arguments)
{
    if (!json_object_get(arguments, "columns"))
        return NULL;
    json_t *asked = operation_columns(operation, arguments), *absent = json_array(), *kept = json_array(), *column;
    for (size_t i = 0; i < COUNT_OF(gaps); i++) {
        if (strcmp(gaps[i].operation, operation->name) == 0)
            value_add_words(absent, gaps[i].columns);
    }
    size_t index;
    json_array_foreach(asked, index, column) {
        struct error warning;
        error_set(&warning, 0, "Warren does not measure %s, so that column is empty", json_string_value(column));
        if (value_lists(absent, json_string_value(column)))
            console_say("Warning", warning.text);
        else
            json_array_append(kept, column);
    }
    json_decref(absent);
    json_object_set_new(arguments, "columns", kept);
    if (json_array_size(kept) < json_array_size(asked))
        return asked;
    json_decref(asked);
    return NULL;
}

void gaps_restore(json_t *rows, const json_t *columns)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_object();
        for (size_t j = 0; j < json_array_size(columns); j++) {
            const char *name = json_string_value(json_array_get(columns, j));
            json_t *cell = json_object_get(json_array_get(rows, i), name);
            json_object_set(row, name, cell ? cell : json_null());
        }
        json_array_set_new(rows, i, row);
    }
}
