/* Proving who a client is. access.h says what it may then do.
 *
 * A password is checked against its slow hash on a worker thread. Once it has passed, a digest of it under a key that
 * exists only in this process lets later logins finish in the same pass, until the user's record changes. */
#pragma once
#include "common/error.h"
#include "common/loop.h"
#include "mnesia-lite/mnesia.h"

struct logins;

/* `loopback_users` may log in from loopback only. The NULL-terminated list is borrowed until logins_free. */
struct logins *logins_new(struct loop *loop, struct mnesia *db, const char *const *loopback_users);
/* Abandon every login first. */
void logins_free(struct logins *logins);

/* How the refusal of such a user ends, if its password was right. */
#define LOGIN_LOOPBACK_ONLY "can only connect via localhost"

struct credentials {
    struct slice user, password; /* Any bytes, of any length. */
    bool external; /* The caller vouches for the name, from a client certificate: no password is needed. */
    bool loopback; /* The client's address is a loopback one. */
};

/* Embed a login in its owner. A zeroed login is idle, and it is idle again when `done` runs. */
struct login {
    struct login_attempt *pending; /* NULL while idle. */
    /* `refusal` is NULL if the user exists now and may log in. Its text is for the log: tell the client less. */
    void (*done)(struct login *login, const struct error *refusal);
};

/* Copies the credentials. `done` never runs inside this function. */
void login_start(struct logins *logins, const struct credentials *credentials, struct login *login);
/* `done` will not run. Safe on an idle login. */
void login_abandon(struct login *login);
