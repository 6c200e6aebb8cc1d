/* TLS over memory. OpenSSL never sees the socket, so many records share one read or one write. */
#include "common/stream_private.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

enum {
    SEAL_BYTES = 1024 * 1024,
    /* Only a peer that provokes replies from TLS itself, and never reads them, gets this far. */
    MAX_SEALED_BYTES = 4 * SEAL_BYTES,
};

static int bio_read(BIO *bio, char *out, size_t room, size_t *size)
{
    struct stream *stream = BIO_get_data(bio);
    struct slice *input = &stream->unopened;
    BIO_clear_retry_flags(bio);
    *size = min_u64(room, input->size);
    if (!*size) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, input->data, *size);
    *input = slice_of(input->data + *size, input->size - *size);
    return 1;
}

static int bio_write(BIO *bio, const char *data, size_t size, size_t *written)
{
    struct stream *stream = BIO_get_data(bio);
    buf_put(spool_open(stream->net, &stream->sealed), slice_of(data, size));
    *written = size;
    return 1;
}

static long bio_control(UNUSED BIO *bio, int command, UNUSED long number, UNUSED void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static const BIO_METHOD *bio_method(struct net *net)
{
    if (!net->bio_method) {
        net->bio_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream");
        ASSERT(net->bio_method);
        BIO_meth_set_read_ex(net->bio_method, bio_read);
        BIO_meth_set_write_ex(net->bio_method, bio_write);
        BIO_meth_set_ctrl(net->bio_method, bio_control);
    }
    return net->bio_method;
}

void stream_tls_attach(struct stream *stream, SSL *tls)
{
    BIO *bio = BIO_new(bio_method(stream->net));
    ASSERT(bio);
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls, bio, bio);
    SSL_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
    SSL_set_options(tls, SSL_OP_NO_RENEGOTIATION);
    if (stream->outgoing)
        SSL_set_connect_state(tls);
    else
        SSL_set_accept_state(tls);
    stream->tls = tls;
}

static bool failed(const struct stream *stream, struct error *why)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    long verdict = SSL_get_verify_result(stream->tls);
    ERR_clear_error();
    if (verdict != X509_V_OK)
        reason = X509_verify_cert_error_string(verdict);
    return error_set(why, 0, "TLS %s: %s", stream->ready ? "error" : "handshake failed",
                     reason ? reason : "protocol error");
}

bool stream_tls_open(struct stream *stream, struct slice ciphertext, struct buf *plain, struct error *why)
{
    ERR_clear_error();
    stream->unopened = ciphertext;
    size_t size;
    while (SSL_read_ex(stream->tls, buf_reserve(plain, SSL3_RT_MAX_PLAIN_LENGTH), SSL3_RT_MAX_PLAIN_LENGTH, &size))
        plain->size += size;
    stream->unopened = (struct slice){0};
    switch (SSL_get_error(stream->tls, 0)) {
    case SSL_ERROR_WANT_READ:
        return spool_size(&stream->sealed) <= MAX_SEALED_BYTES ||
               error_set(why, 0, "TLS error: the peer does not read");
    case SSL_ERROR_ZERO_RETURN:
        return error_set(why, 0, STREAM_CLOSED_BY_PEER);
    default:
        return failed(stream, why);
    }
}

bool stream_tls_seal(struct stream *stream, struct error *why)
{
    struct slice plain = spool_slice(&stream->output);
    if (!plain.size || spool_size(&stream->sealed) >= SEAL_BYTES)
        return true;
    size_t size;
    if (!SSL_write_ex(stream->tls, plain.data, min_u64(plain.size, SEAL_BYTES), &size))
        return failed(stream, why);
    spool_use(stream->net, &stream->output, size);
    return true;
}
