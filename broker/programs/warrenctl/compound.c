#include "broker/programs/warrenctl/compound.h"

#include "broker/auth/document.h"
#include "broker/programs/warrenctl/console.h"
#include "broker/programs/warrenctl/output.h"

#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CONNECT_TIMEOUT_S = 5 };

/* With the options of `whole`. The caller releases the arguments. */
static struct command part_of(const struct command *whole, const char *operation, json_t *arguments)
{
    struct command part = *whole;
    part.operation = operation_find(operation);
    part.arguments = arguments;
    return part;
}

static int fetch(const struct command *whole, const char *operation, struct rpc_target *target, json_t **result)
{
    struct command part = part_of(whole, operation, json_object());
    int status = remote_ask(&part, target, result);
    json_decref(part.arguments);
    return status;
}

/* Parameters are left out, because they may hold passwords. */
static const struct chapter {
    const char *operation, *columns;
} cluster_chapters[] =
    {
        {.operation = "status"},
        {.operation = "cluster_status"},
        {.operation = "environment"},
        {.operation = "list_users"},
        {"list_connections", "name node user vhost state channels"},
        {"list_channels", "name consumer_count prefetch_count messages_unacknowledged messages_unconfirmed"},
        {0},
},
  vhost_chapters[] = {
      {"list_queues",
       "name type state messages_ready messages_unacknowledged consumers policy pid slave_pids arguments"},
      {"list_exchanges", "name type durable arguments"},
      {.operation = "list_bindings"},
      {.operation = "list_consumers"},
      {.operation = "list_permissions"},
      {.operation = "list_policies"},
      {.operation = "list_operator_policies"},
      {0},
};

static int report_on(const struct command *whole, const struct chapter *chapter, json_t *vhost,
                     struct rpc_target *target)
{
    int status = EX_OK;
    for (; status == EX_OK && chapter->operation; chapter++) {
        struct command part = part_of(whole, chapter->operation, json_pack("{sO*}", "vhost", vhost));
        if (chapter->columns)
            json_object_set_new(part.arguments, "columns", json_pack("[s]", chapter->columns));
        status = remote_run(&part, target);
        json_decref(part.arguments);
        putchar('\n');
    }
    return status;
}

int compound_report(const struct command *command, struct rpc_target *target)
{
    json_t *vhosts = NULL;
    int status = report_on(command, cluster_chapters, NULL, target);
    if (status == EX_OK)
        status = fetch(command, "list_vhosts", target, &vhosts);
    for (size_t i = 0; status == EX_OK && i < json_array_size(vhosts); i++)
        status = report_on(command, vhost_chapters, json_object_get(json_array_get(vhosts, i), "name"), target);
    json_decref(vhosts);
    return status;
}

static bool reachable(const char *host, json_int_t port)
{
    char service[sizeof "-9223372036854775808"];
    snprintf(service, sizeof service, "%lld", port);
    struct addrinfo *addresses;
    if (getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses) != 0)
        return false;
    const struct timeval patience = {.tv_sec = CONNECT_TIMEOUT_S};
    bool connected = false;
    for (const struct addrinfo *address = addresses; address && !connected; address = address->ai_next) {
        int fd = socket(address->ai_family, SOCK_STREAM, 0);
        if (fd < 0)
            continue;
        connected = setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
                    connect(fd, address->ai_addr, address->ai_addrlen) == 0;
        close(fd);
    }
    freeaddrinfo(addresses);
    return connected;
}

int compound_check_connectivity(const struct command *command, struct rpc_target *target)
{
    const char *host = (const char *)document_text(command->arguments, "address").data;
    host = *host ? host : target->address.host;
    json_t *listeners = NULL, *ports = json_array(), *result = json_pack("{so}", "ports", ports);
    int status = fetch(command, "check_running", target, &listeners);
    if (status == EX_OK)
        status = fetch(command, "listeners", target, &listeners);
    for (size_t i = 0; status == EX_OK && i < json_array_size(listeners); i++) {
        json_t *port = json_object_get(json_array_get(listeners, i), "port");
        struct error error;
        json_array_append(ports, port);
        error_set(&error, 0, "cannot connect to port %lld of %s", json_integer_value(port), host);
        if (!reachable(host, json_integer_value(port)))
            status = console_fail(EX_UNAVAILABLE, &error);
    }
    if (status == EX_OK) {
        struct buf text = {0};
        output_result(command, result, &text);
        status = console_emit(&text, NULL);
    }
    json_decref(listeners);
    json_decref(result);
    return status;
}
