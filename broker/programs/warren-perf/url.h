/* AMQP URIs: amqp[s]://[USER[:PASSWORD]@][HOST][:PORT][/VHOST], with percent escapes. */
#pragma once
#include "common/error.h"
#include "common/slice.h"

enum { URL_PART_BYTES = 256, URL_PASSWORD_BYTES = 4096 };

struct url {
    bool tls;
    uint16_t port;
    char host[URL_PART_BYTES], user[URL_PART_BYTES], vhost[URL_PART_BYTES], password[URL_PASSWORD_BYTES];
};

/* What is left out is guest:guest@localhost, the scheme's port and the virtual host "/". Errors never quote the text,
 * which may hold a password. */
MUST_USE bool url_parse(struct slice text, struct url *out, struct error *error);
