/* AMQP URIs: amqp[s]://[USER[:PASSWORD]@][HOST][:PORT][/VHOST], with percent escapes. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

enum { URL_PART_BYTES = 256, URL_PASSWORD_BYTES = 4096, URL_PATH_BYTES = 1024 };

struct url {
    bool tls;
    bool has_user, has_password, has_address; /* Whether the text gave them. */
    uint16_t port;
    char host[URL_PART_BYTES], user[URL_PART_BYTES], vhost[URL_PART_BYTES], password[URL_PASSWORD_BYTES];
};

/* What is left out is guest:guest@localhost, the scheme's port and the virtual host "/". Errors never quote the text,
 * which may hold a password. */
MUST_USE bool url_parse(struct slice text, struct url *out, struct error *error);

/* Appends it without the user and the password. */
void url_print(const struct url *url, struct buf *out);
/* Appends a URI that has only this virtual host. */
void url_print_local(struct slice vhost, struct buf *out);

/* What may follow a question mark, under the names of RabbitMQ's Erlang client. Texts that are not given are empty. */
struct url_query {
    char cacertfile[URL_PATH_BYTES], certfile[URL_PATH_BYTES], keyfile[URL_PATH_BYTES], key_password[URL_PATH_BYTES];
    char server_name[URL_PART_BYTES];
    bool insecure, external;
    uint16_t heartbeat_s;
    uint64_t connection_timeout_ms;
};

MUST_USE bool url_parse_query(struct slice text, struct url_query *out, struct error *error);
