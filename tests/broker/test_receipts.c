/* Confirms, returns and credit, with the test playing the queues. */
#include "broker/session/receipts.h"
#include "tests/support/suite.h"

enum { PUBLISHES = 400, MAX_QUEUES = 3 };

enum verdict { UNCONFIRMED, ACKED, NACKED };

struct client {
    struct sessions sessions;
    struct session session;
    struct channel channel;
    struct blob *message;
    enum verdict verdicts[PUBLISHES + 1];
    unsigned confirms, resumes, returns;
    int return_code;
};

static void on_confirm(void *owner, uint64_t number, bool multiple, bool accepted)
{
    struct client *c = owner;
    if (number < 1 || number > PUBLISHES || c->verdicts[number] != UNCONFIRMED)
        ck_abort_msg("publish %u was not awaiting a confirm", (unsigned)number);
    c->confirms++;
    for (uint64_t n = multiple ? 1 : number; n <= number; n++)
        if (c->verdicts[n] == UNCONFIRMED)
            c->verdicts[n] = accepted ? ACKED : NACKED;
}

static void on_return(void *owner, int code, UNUSED const struct message *message)
{
    struct client *c = owner;
    c->returns++;
    c->return_code = code;
}

static void on_resume(void *owner)
{
    ((struct client *)owner)->resumes++;
}

static void client_init(struct client *c, size_t body_bytes)
{
    static const struct session_ops session_ops = {.on_resume = on_resume};
    static const struct channel_ops channel_ops = {.on_confirm = on_confirm, .on_return = on_return};
    void *body = xcalloc(1, body_bytes);
    *c = (struct client){
        .sessions.options.loop = loop_new(),
        .session = {.sessions = &c->sessions, .ops = &session_ops, .owner = c},
        .channel = {.session = &c->session, .sessions = &c->sessions, .ops = &channel_ops, .owner = c},
        .message = message_encode(NULL, &(struct message){.body = slice_of(body, body_bytes)}),
    };
    free(body);
}

static void client_deinit(struct client *c)
{
    receipts_deinit(&c->channel.receipts);
    loop_free(c->sessions.options.loop);
    blob_unref(c->message);
}

static void select_confirms(struct client *c)
{
    struct error error;
    ck_assert(channel_select_confirms(&c->channel, &error));
}

static uint64_t publish(struct client *c, unsigned flags, unsigned queues)
{
    uint64_t token = receipts_open(&c->channel, flags);
    while (queues--)
        receipts_note(&c->channel, token, c->message, OUTCOME_PENDING);
    receipts_close(&c->channel, token, c->message);
    return token;
}

static void answer(struct client *c, uint64_t token, enum outcome outcome)
{
    receipts_on_outcome(&c->channel.publisher, token, c->message, outcome);
}

static void pass(struct client *c)
{
    loop_pass(c->sessions.options.loop, 0);
}

START_TEST(each_publish_is_confirmed_once_when_its_last_queue_has_answered)
{
    for (unsigned seed = 1; seed <= 30; seed++) {
        unsigned random = seed;
        struct client c;
        client_init(&c, 1);
        select_confirms(&c);
        uint64_t owed[PUBLISHES * MAX_QUEUES];
        unsigned awaited[PUBLISHES + 1] = {0};
        bool refused[PUBLISHES + 1] = {0};
        size_t owing = 0;
        for (uint64_t sent = 0; sent < PUBLISHES || owing;) {
            for (int n = rand_r(&random) % 8; n && sent < PUBLISHES; n--) {
                awaited[++sent] = (unsigned)rand_r(&random) % (MAX_QUEUES + 1);
                uint64_t token = publish(&c, 0, awaited[sent]);
                for (unsigned i = 0; i < awaited[sent]; i++)
                    owed[owing++] = token;
            }
            for (int n = rand_r(&random) % 12; n && owing; n--) {
                size_t chosen = (size_t)rand_r(&random) % owing;
                uint64_t token = owed[chosen];
                owed[chosen] = owed[--owing];
                bool refuses = rand_r(&random) % 6 == 0;
                refused[token] |= refuses;
                awaited[token]--;
                answer(&c, token, refuses ? OUTCOME_REFUSED : OUTCOME_ACCEPTED);
            }
            pass(&c);
            for (uint64_t n = 1; n <= sent; n++)
                if (c.verdicts[n] != (awaited[n] ? UNCONFIRMED : refused[n] ? NACKED : ACKED))
                    ck_abort_msg("seed %u: wrong verdict for publish %u", seed, (unsigned)n);
        }
        ck_assert_uint_eq(c.session.pending_bytes, 0);
        client_deinit(&c);
    }
}
END_TEST

START_TEST(outcomes_of_one_pass_share_a_confirm_in_any_order)
{
    struct client c;
    client_init(&c, 1);
    select_confirms(&c);
    for (int i = 0; i < PUBLISHES; i++)
        publish(&c, 0, 1);
    for (uint64_t token = PUBLISHES; token; token--)
        answer(&c, token, OUTCOME_ACCEPTED);
    pass(&c);
    ck_assert_uint_eq(c.confirms, 1);
    ck_assert_int_eq(c.verdicts[PUBLISHES], ACKED);
    client_deinit(&c);
}
END_TEST

START_TEST(numbering_starts_at_select_though_earlier_publishes_are_pending)
{
    struct client c;
    client_init(&c, 1);
    uint64_t earlier = publish(&c, PUBLISH_MANDATORY, 1);
    select_confirms(&c);
    uint64_t first = publish(&c, 0, 1);
    answer(&c, earlier, OUTCOME_REFUSED);
    answer(&c, first, OUTCOME_ACCEPTED);
    pass(&c);
    ck_assert_uint_eq(c.confirms, 1);
    ck_assert_int_eq(c.verdicts[1], ACKED);
    client_deinit(&c);
}
END_TEST

START_TEST(message_returns_only_if_no_queue_took_it)
{
    const struct {
        unsigned flags;
        enum outcome outcomes[2];
        int code;
    } cases[] = {
        {PUBLISH_MANDATORY, {OUTCOME_NO_QUEUE, OUTCOME_NO_QUEUE}, REPLY_NO_ROUTE},
        {PUBLISH_MANDATORY, {OUTCOME_NO_QUEUE, OUTCOME_ACCEPTED}, 0},
        {PUBLISH_MANDATORY, {OUTCOME_NO_QUEUE, OUTCOME_REFUSED}, 0},
        {PUBLISH_IMMEDIATE, {OUTCOME_NO_CONSUMER, OUTCOME_ACCEPTED}, 0},
        {PUBLISH_IMMEDIATE | PUBLISH_MANDATORY, {OUTCOME_NO_CONSUMER, OUTCOME_NO_QUEUE}, REPLY_NO_CONSUMERS},
        {0, {OUTCOME_NO_QUEUE, OUTCOME_NO_QUEUE}, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct client c;
        client_init(&c, 1);
        select_confirms(&c);
        uint64_t token = publish(&c, cases[i].flags, 2);
        answer(&c, token, cases[i].outcomes[0]);
        answer(&c, token, cases[i].outcomes[1]);
        ck_assert_int_eq(c.return_code, cases[i].code);
        ck_assert_uint_eq(c.returns, cases[i].code != 0);
        ck_assert_uint_eq(c.confirms, 0);
        pass(&c);
        ck_assert_uint_eq(c.confirms, 1);
        client_deinit(&c);
    }
}
END_TEST

START_TEST(publisher_without_confirms_waits_for_credit)
{
    struct client c;
    client_init(&c, 1 << 20);
    unsigned sent = 0;
    for (; sent < 100 && session_may_publish(&c.session); sent++)
        publish(&c, 0, 1);
    ck_assert_uint_eq(sent, 8);
    answer(&c, 0, OUTCOME_ACCEPTED);
    pass(&c);
    ck_assert(!c.resumes && !session_may_publish(&c.session));
    while (--sent)
        answer(&c, 0, OUTCOME_ACCEPTED);
    pass(&c);
    ck_assert(c.resumes == 1 && session_may_publish(&c.session));
    client_deinit(&c);
}
END_TEST

SUITE("receipts", each_publish_is_confirmed_once_when_its_last_queue_has_answered,
      outcomes_of_one_pass_share_a_confirm_in_any_order,
      numbering_starts_at_select_though_earlier_publishes_are_pending, message_returns_only_if_no_queue_took_it,
      publisher_without_confirms_waits_for_credit)
