#include "broker/auth/login.h"

#include "broker/amqp/reply.h"
#include "broker/auth/users.h"
#include "broker/store/tables.h"
#include "common/map.h"
#include "common/worker.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>

struct proof {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
};

struct login_attempt {
    struct logins *logins;
    struct login *login;
    struct credentials credentials; /* Owns its slices. */
    struct proof proof;
    struct task task;
    struct list link; /* In `waiting`. */
    /* What the slow check found, and for which version of the user's record. */
    uint64_t checked_version;
    bool checked, passed;
};

/* The one slow check that is on the worker. It has its own copies, because its attempt may be abandoned. */
struct slow_check {
    struct job job;
    bool running, passed;
    uint64_t version; /* Zero for an unknown user. */
    struct slice user, password;
    struct password_hash hash;
    struct proof proof;
};

struct logins {
    struct loop *loop;
    struct mnesia *db;
    const char *const *loopback_users;
    struct worker *worker;
    struct mnesia_subscriber subscriber;
    uint8_t secret[32];
    struct idmap proofs; /* Of passwords that have passed, by the version of the user's record. */
    struct list waiting;
    struct slow_check check;
};

static void on_user_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                           UNUSED const struct mnesia_record *after)
{
    if (before)
        free(idmap_remove(&CONTAINER_OF(subscriber, struct logins, subscriber)->proofs, before->version));
}

struct logins *logins_new(struct loop *loop, struct mnesia *db, const char *const *loopback_users)
{
    struct logins *logins = xmalloc(sizeof *logins);
    *logins = (struct logins){.loop = loop, .db = db, .loopback_users = loopback_users};
    logins->worker = worker_new(loop, "passwords");
    loop_random(loop, logins->secret, sizeof logins->secret);
    list_init(&logins->waiting);
    logins->subscriber.on_change = on_user_change;
    mnesia_subscribe(db, TABLE_USERS, &logins->subscriber);
    return logins;
}

void logins_free(struct logins *logins)
{
    ASSERT(list_empty(&logins->waiting));
    worker_free(logins->worker);
    mnesia_unsubscribe(&logins->subscriber);
    size_t position = 0;
    for (struct proof *proof; (proof = idmap_next(&logins->proofs, &position));)
        free(proof);
    idmap_deinit(&logins->proofs);
    OPENSSL_cleanse(logins->secret, sizeof logins->secret);
    free(logins);
}

static bool proof_equal(const struct proof *a, const struct proof *b)
{
    return CRYPTO_memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static uint64_t user_version(const struct logins *logins, struct slice user)
{
    const struct mnesia_record *record = mnesia_get(logins->db, TABLE_USERS, user);
    return record ? record->version : 0;
}

static void remember(struct logins *logins, uint64_t version, const struct proof *proof)
{
    struct proof *kept = xmalloc(sizeof *kept);
    *kept = *proof;
    free(idmap_put(&logins->proofs, version, kept));
}

static bool loopback_only(const struct logins *logins, struct slice user)
{
    for (const char *const *name = logins->loopback_users; *name; name++) {
        if (slice_equal(slice_from(*name), user))
            return true;
    }
    return false;
}

/* `fault` is NULL if the client has proved who it is. */
static void conclude(struct login_attempt *attempt, const char *fault)
{
    const struct credentials *credentials = &attempt->credentials;
    if (!fault && !credentials->loopback && loopback_only(attempt->logins, credentials->user))
        fault = LOGIN_LOOPBACK_ONLY;
    struct error refusal;
    if (fault)
        error_set(&refusal, REPLY_ACCESS_REFUSED, "user '%.*s' - %s", (int)min_u64(credentials->user.size, UINT8_MAX),
                  (const char *)credentials->user.data, fault);
    struct login *login = attempt->login;
    login_abandon(login);
    login->done(login, fault ? &refusal : NULL);
}

static void judge(struct task *task);
static void start_check(struct logins *logins);

static void check_work(struct job *job)
{
    struct slow_check *check = CONTAINER_OF(job, struct slow_check, job);
    if (check->hash.text[0])
        check->passed = password_verify(&check->hash, check->password);
    else /* Takes as long as a wrong password, so that a refusal does not tell which names exist. */
        password_hash_new(PASSWORD_PBKDF2, check->password);
}

/* One check settles every attempt that waits with the same name and password, so a reconnecting fleet costs one. */
static void check_done(struct job *job)
{
    struct logins *logins = CONTAINER_OF(job, struct logins, check.job);
    struct slow_check *check = &logins->check;
    if (check->passed && check->version == user_version(logins, check->user))
        remember(logins, check->version, &check->proof);
    struct list others;
    list_init(&others);
    for (struct list *link; (link = list_pop(&logins->waiting));) {
        struct login_attempt *attempt = CONTAINER_OF(link, struct login_attempt, link);
        if (!slice_equal(attempt->credentials.user, check->user)) {
            list_push(&others, link);
            continue;
        }
        /* The user's other attempts come back at the end of the line, so guesses at one name delay no other. */
        attempt->checked = proof_equal(&attempt->proof, &check->proof);
        attempt->checked_version = check->version;
        attempt->passed = check->passed;
        loop_defer(logins->loop, &attempt->task, judge);
    }
    list_splice(&logins->waiting, &others);
    slice_free(check->user);
    password_free(check->password);
    check->running = false;
    start_check(logins);
}

static struct password_hash hash_of(const struct logins *logins, struct slice name)
{
    json_t *user = user_find(logins->db, name);
    struct password_hash hash = user_password(user);
    json_decref(user);
    return hash;
}

static void start_check(struct logins *logins)
{
    if (logins->check.running || list_empty(&logins->waiting))
        return;
    const struct login_attempt *first = CONTAINER_OF(logins->waiting.next, struct login_attempt, link);
    logins->check = (struct slow_check){
        .job = {.work = check_work, .done = check_done},
        .running = true,
        .version = user_version(logins, first->credentials.user),
        .user = slice_copy(first->credentials.user),
        .password = slice_copy(first->credentials.password),
        .hash = hash_of(logins, first->credentials.user),
        .proof = first->proof,
    };
    worker_submit(logins->worker, &logins->check.job);
}

static void judge(struct task *task)
{
    struct login_attempt *attempt = CONTAINER_OF(task, struct login_attempt, task);
    struct logins *logins = attempt->logins;
    uint64_t version = user_version(logins, attempt->credentials.user);
    const struct proof *known = version ? idmap_get(&logins->proofs, version) : NULL;
    if (attempt->credentials.external) {
        conclude(attempt, version ? NULL : "invalid credentials");
    } else if (known && proof_equal(known, &attempt->proof)) {
        conclude(attempt, NULL);
    } else if (attempt->checked && attempt->checked_version == version) {
        conclude(attempt, attempt->passed ? NULL : "invalid credentials");
    } else {
        list_push(&logins->waiting, &attempt->link);
        start_check(logins);
    }
}

void login_start(struct logins *logins, const struct credentials *credentials, struct login *login)
{
    ASSERT(!login->pending);
    struct login_attempt *attempt = xmalloc(sizeof *attempt);
    *attempt = (struct login_attempt){.logins = logins, .login = login, .credentials = *credentials};
    attempt->credentials.user = slice_copy(credentials->user);
    struct slice password = attempt->credentials.password = slice_copy(credentials->password);
    bool digested = HMAC(EVP_sha256(), logins->secret, sizeof logins->secret, password.data, password.size,
                         attempt->proof.bytes, NULL);
    ASSERT(digested);
    login->pending = attempt;
    loop_defer(logins->loop, &attempt->task, judge);
}

void login_abandon(struct login *login)
{
    struct login_attempt *attempt = login->pending;
    if (!attempt)
        return;
    login->pending = NULL;
    task_cancel(&attempt->task);
    list_remove(&attempt->link);
    slice_free(attempt->credentials.user);
    password_free(attempt->credentials.password);
    free(attempt);
}
