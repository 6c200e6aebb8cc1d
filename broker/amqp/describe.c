#include "broker/amqp/describe.h"

#include "broker/amqp/connection.h"
#include "broker/amqp/table_json.h"

#include <openssl/ssl.h>

static json_t *name_to_json(const X509_NAME *name)
{
    struct buf text = {0};
    if (name)
        tls_print_name(name, &text);
    json_t *string = text_to_json(buf_slice(&text));
    buf_deinit(&text);
    return string;
}

static void describe_tls(const SSL *tls, json_t *row)
{
    const X509 *peer = tls ? SSL_get0_peer_certificate(tls) : NULL;
    const char *protocol = "";
    if (tls)
        protocol = SSL_version(tls) == TLS1_3_VERSION ? "tlsv1.3" : "tlsv1.2";
    json_object_set_new(row, "ssl", json_boolean(tls));
    json_object_set_new(row, "ssl_protocol", json_string(protocol));
    json_object_set_new(row, "ssl_cipher", json_string(tls ? SSL_get_cipher_name(tls) : ""));
    json_object_set_new(row, "peer_cert_subject", name_to_json(peer ? X509_get_subject_name(peer) : NULL));
    json_object_set_new(row, "peer_cert_issuer", name_to_json(peer ? X509_get_issuer_name(peer) : NULL));
}

static void print_endpoint(struct endpoint endpoint, struct buf *out)
{
    bool ipv6 = strchr(endpoint.host, ':') != NULL;
    buf_printf(out, "%s%s%s:%u", ipv6 ? "[" : "", endpoint.host, ipv6 ? "]" : "", endpoint.port);
}

struct slice describe_ends(const struct stream *stream)
{
    struct buf text = {0};
    print_endpoint(stream_peer(stream), &text);
    buf_put(&text, SLICE(" -> "));
    print_endpoint(stream_local(stream), &text);
    struct slice name = slice_copy(buf_slice(&text));
    buf_deinit(&text);
    return name;
}

void describe_stream(const struct stream *stream, json_t *row)
{
    struct endpoint local = stream_local(stream);
    struct endpoint peer = stream_peer(stream);
    json_object_set_new(row, "host", json_string(local.host));
    json_object_set_new(row, "port", json_integer(local.port));
    json_object_set_new(row, "peer_host", json_string(peer.host));
    json_object_set_new(row, "peer_port", json_integer(peer.port));
    json_object_set_new(row, "recv_oct", json_integer((json_int_t)stream_bytes_read(stream)));
    json_object_set_new(row, "send_oct", json_integer((json_int_t)stream_bytes_written(stream)));
    describe_tls(stream_tls(stream), row);
}

void describe_protocol(const struct stream *stream, const char *name, const char *version, json_t *row)
{
    json_object_set_new(row, "protocol", json_sprintf("%s%s %s", stream_peer(stream).web ? "Web " : "", name, version));
}

void describe_connection(void *owner, json_t *row)
{
    const struct connection *conn = owner;
    describe_stream(conn->stream, row);
    describe_protocol(conn->stream, "AMQP", "0-9-1", row);
    json_object_set_new(row, "auth_mechanism", json_string(conn->mechanism));
    json_object_set_new(row, "frame_max", json_integer(conn->frame_max));
    json_object_set_new(row, "channel_max", json_integer(conn->channel_max));
    json_object_set_new(row, "timeout", json_integer(conn->heartbeat_s));
    json_object_set_new(row, "client_properties", table_to_json(conn->client_properties));
}
