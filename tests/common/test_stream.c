#include "common/stream.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

#include <openssl/ssl.h>
#include <sys/resource.h>
#include <unistd.h>

#define PASS_UNTIL(rig, condition) \
    while (!(condition))           \
    loop_pass((rig)->loop, 10)

/* One end of a connection. It checks that its input continues the pattern. */
struct end {
    struct stream *stream;
    size_t sent, received;
    size_t frame_bytes;                         /* It uses input in whole multiples of this. */
    size_t goal;                                /* It sends, as congestion allows, until it has sent this much. */
    void (*after_frame)(struct stream *stream); /* If set, it takes one frame at a time. */
    unsigned drains;
    bool ready, ended;
    char why[128];
};

struct rig {
    struct loop *loop;
    struct net *net;
    struct listener *listener;
    SSL_CTX *tls;
    struct end client, server;
};

static uint8_t pattern(size_t offset)
{
    return (uint8_t)(offset % 251);
}

static void send_bytes(struct end *end, size_t size)
{
    struct buf *out = stream_output(end->stream);
    uint8_t *bytes = buf_reserve(out, size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = pattern(end->sent++);
    out->size += size;
}

static void pump(struct end *end)
{
    while (end->sent < end->goal && !stream_congested(end->stream))
        send_bytes(end, min_u64(end->goal - end->sent, 10000));
}

static void on_ready(void *owner)
{
    ((struct end *)owner)->ready = true;
}

static size_t on_data(void *owner, struct slice data)
{
    struct end *end = owner;
    ASSERT(end->ready && !end->ended);
    size_t used = data.size - data.size % end->frame_bytes;
    if (used && end->after_frame) {
        used = end->frame_bytes;
        end->after_frame(end->stream);
    }
    for (size_t i = 0; i < used; i++)
        ASSERT(data.data[i] == pattern(end->received++));
    return used;
}

static void on_drain(void *owner)
{
    ((struct end *)owner)->drains++;
    pump(owner);
}

static void on_end(void *owner, const char *why)
{
    struct end *end = owner;
    ASSERT(!end->ended);
    end->ended = true;
    (void)snprintf(end->why, sizeof end->why, "%s", why);
}

static const struct stream_ops ops = {on_ready, on_data, on_drain, .on_end = on_end};

static void on_accept(void *owner, struct stream *stream)
{
    struct rig *rig = owner;
    rig->server.stream = stream;
    stream_start(stream, rig->tls ? SSL_new(rig->tls) : NULL, &ops, &rig->server);
}

static SSL_CTX *self_signed_context(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    ck_assert(X509_sign(certificate, key, NULL) && SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1));
    X509_free(certificate);
    EVP_PKEY_free(key);
    return context;
}

static void listen_locally(struct rig *rig, bool tls)
{
    *rig = (struct rig){.loop = loop_new(), .client.frame_bytes = 1, .server.frame_bytes = 1};
    rig->net = net_new(rig->loop);
    rig->tls = tls ? self_signed_context() : NULL;
    struct error error;
    rig->listener = listener_new(rig->net, "127.0.0.1", 0, on_accept, rig, &error);
    ck_assert_msg(rig->listener, "%s", error.text);
}

static void dial(struct rig *rig, const char *host)
{
    rig->client.stream = stream_connect(rig->net, host, listener_port(rig->listener));
    stream_start(rig->client.stream, rig->tls ? SSL_new(rig->tls) : NULL, &ops, &rig->client);
}

static void stop(struct rig *rig)
{
    listener_free(rig->listener);
    net_free(rig->net);
    loop_free(rig->loop);
    SSL_CTX_free(rig->tls);
}

static void settle(struct rig *rig)
{
    for (int i = 0; i < 10; i++)
        loop_pass(rig->loop, 1);
}

/* A test that runs on a connected pair, once plain and once over TLS. */
#define PAIR_TEST(name)                                            \
    static void name##_on(struct rig *rig);                        \
    START_TEST(name)                                               \
    {                                                              \
        for (int tls = 0; tls < 2; tls++) {                        \
            struct rig rig;                                        \
            listen_locally(&rig, tls);                             \
            dial(&rig, "127.0.0.1");                               \
            PASS_UNTIL(&rig, rig.client.ready &&rig.server.ready); \
            name##_on(&rig);                                       \
            stop(&rig);                                            \
        }                                                          \
    }                                                              \
    static void name##_on(struct rig *rig)

PAIR_TEST(bytes_arrive_in_order_through_random_frames_and_pauses)
{
    unsigned seed = 1;
    rig->client.goal = rig->server.goal = 12 << 20;
    pump(&rig->client);
    pump(&rig->server);
    while (rig->client.received < rig->server.goal || rig->server.received < rig->client.goal) {
        struct end *end = roll(&seed, 2) ? &rig->client : &rig->server;
        end->frame_bytes = 1 + roll(&seed, (size_t)1 << roll(&seed, 21));
        void (*const actions[])(struct stream *) = {stream_pause, stream_wait, stream_resume, stream_resume};
        actions[roll(&seed, COUNT_OF(actions))](end->stream);
        loop_pass(rig->loop, 0);
    }
    ck_assert(rig->client.drains > 0 && !rig->client.ended && !rig->server.ended);
}

PAIR_TEST(a_huge_frame_arrives_whole)
{
    rig->server.frame_bytes = 20 << 20;
    send_bytes(&rig->client, rig->server.frame_bytes);
    PASS_UNTIL(rig, rig->server.received);
    ck_assert_uint_eq(rig->server.received, rig->client.sent);
    ck_assert_uint_eq(stream_bytes_read(rig->server.stream), stream_bytes_written(rig->client.stream));
}

PAIR_TEST(a_reader_that_stops_holds_the_writer_back)
{
    stream_pause(rig->server.stream);
    rig->client.goal = SIZE_MAX;
    pump(&rig->client);
    for (int i = 0; i < 200; i++)
        loop_pass(rig->loop, 0);
    ck_assert(stream_congested(rig->client.stream) && !rig->server.received);
    ck_assert_uint_lt(rig->client.sent, stream_bytes_written(rig->client.stream) + (1 << 20));
    rig->client.goal = rig->client.sent + 1;
    stream_resume(rig->server.stream);
    PASS_UNTIL(rig, rig->server.received == rig->client.goal);
}

PAIR_TEST(a_greedy_writer_gets_one_turn_a_pass)
{
    rig->client.goal = SIZE_MAX;
    pump(&rig->client);
    for (unsigned pass = 0; pass < 10; pass++) {
        loop_pass(rig->loop, 0);
        ck_assert_uint_le(rig->client.drains, pass);
    }
}

PAIR_TEST(a_close_is_noticed_while_paused)
{
    stream_wait(rig->server.stream);
    send_bytes(&rig->client, 10);
    stream_finish(rig->client.stream);
    settle(rig);
    ck_assert(!rig->server.ended);
    stream_pause(rig->server.stream);
    PASS_UNTIL(rig, rig->server.ended);
    ck_assert_uint_eq(rig->server.received, 0);
}

PAIR_TEST(a_reset_is_noticed_while_waiting)
{
    stream_wait(rig->server.stream);
    stream_pause(rig->client.stream);
    send_bytes(&rig->client, 10);
    send_bytes(&rig->server, 10);
    settle(rig);
    stream_close(rig->client.stream);
    PASS_UNTIL(rig, rig->server.ended);
    ck_assert_str_eq(rig->server.why, "Connection reset by peer");
}

PAIR_TEST(a_wait_loses_no_input_to_an_orderly_close)
{
    rig->server.after_frame = stream_wait;
    send_bytes(&rig->client, 5);
    stream_finish(rig->client.stream);
    while (!rig->server.ended) {
        stream_resume(rig->server.stream);
        settle(rig);
    }
    ck_assert_uint_eq(rig->server.received, 5);
    ck_assert_str_eq(rig->server.why, "connection closed by the peer");
}

PAIR_TEST(finishing_delivers_everything_although_the_peer_keeps_writing)
{
    rig->server.goal = SIZE_MAX;
    pump(&rig->server);
    send_bytes(&rig->client, 8 << 20);
    stream_finish(rig->client.stream);
    PASS_UNTIL(rig, rig->server.ended);
    ck_assert_uint_eq(rig->server.received, 8 << 20);
}

PAIR_TEST(closing_inside_a_callback_ends_the_callbacks)
{
    rig->server.after_frame = stream_close;
    send_bytes(&rig->client, 5);
    PASS_UNTIL(rig, rig->client.ended);
    ck_assert(rig->server.received == 1 && !rig->server.ended);
}

PAIR_TEST(a_new_owner_gets_the_unused_input)
{
    rig->server.frame_bytes = 4;
    send_bytes(&rig->client, 7);
    PASS_UNTIL(rig, rig->server.received == 4);
    struct end heir = {.received = 4, .frame_bytes = 1, .ready = true};
    stream_adopt(rig->server.stream, &ops, &heir);
    PASS_UNTIL(rig, heir.received == 7);
}

START_TEST(a_name_is_resolved_and_early_output_waits_for_the_connection)
{
    for (int tls = 0; tls < 2; tls++) {
        struct rig rig;
        listen_locally(&rig, tls);
        dial(&rig, "localhost");
        send_bytes(&rig.client, 100);
        PASS_UNTIL(&rig, rig.server.received == 100);
        struct endpoint peer = stream_peer(rig.server.stream);
        ck_assert_str_eq(peer.host, "127.0.0.1");
        ck_assert(peer.loopback && peer.port == stream_local(rig.client.stream).port);
        dial(&rig, "localhost");
        loop_pass(rig.loop, 0);
        stop(&rig); /* While it resolves. */
    }
}

START_TEST(a_busy_port_and_a_closed_one_are_named)
{
    struct rig rig;
    listen_locally(&rig, false);
    struct error error;
    ck_assert_ptr_null(listener_new(rig.net, "127.0.0.1", listener_port(rig.listener), on_accept, &rig, &error));
    ck_assert_ptr_nonnull(strstr(error.text, "of 127.0.0.1: Address already in use"));
    dial(&rig, "127.0.0.1");
    listener_free(rig.listener);
    rig.listener = NULL;
    PASS_UNTIL(&rig, rig.client.ended);
    ck_assert(stream_refused(rig.client.stream) && !rig.client.ready);
    ck_assert_str_eq(rig.client.why, "Connection refused");
    stop(&rig);
}

START_TEST(both_ends_learn_why_a_handshake_failed)
{
    struct rig rig;
    listen_locally(&rig, true);
    dial(&rig, "127.0.0.1");
    SSL_set_verify(stream_tls(rig.client.stream), SSL_VERIFY_PEER, NULL);
    PASS_UNTIL(&rig, rig.client.ended && rig.server.ended);
    ck_assert_ptr_nonnull(strstr(rig.client.why, "TLS handshake failed: self"));
    ck_assert_ptr_nonnull(strstr(rig.server.why, "alert"));
    ck_assert(!rig.client.ready && !rig.server.ready && !stream_refused(rig.client.stream));
    stop(&rig);
}

START_TEST(accepting_resumes_when_descriptors_return)
{
    struct rig rig;
    listen_locally(&rig, false);
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    int last = dup(STDERR_FILENO);
    close(last);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)last + 1, before.rlim_max});
    dial(&rig, "127.0.0.1");
    settle(&rig);
    setrlimit(RLIMIT_NOFILE, &before);
    ck_assert(rig.client.ready && !rig.server.stream);
    PASS_UNTIL(&rig, rig.server.ready);
    stop(&rig);
}

SUITE("stream", bytes_arrive_in_order_through_random_frames_and_pauses, a_huge_frame_arrives_whole,
      a_reader_that_stops_holds_the_writer_back, a_greedy_writer_gets_one_turn_a_pass, a_close_is_noticed_while_paused,
      a_reset_is_noticed_while_waiting, a_wait_loses_no_input_to_an_orderly_close,
      finishing_delivers_everything_although_the_peer_keeps_writing, closing_inside_a_callback_ends_the_callbacks,
      a_new_owner_gets_the_unused_input, a_name_is_resolved_and_early_output_waits_for_the_connection,
      a_busy_port_and_a_closed_one_are_named, both_ends_learn_why_a_handshake_failed,
      accepting_resumes_when_descriptors_return)
