/* Who is calling the HTTP API: by Basic authentication, or by the cookie of a browser that has logged in.
 * A browser's login lives in this node's memory, until it logs out, its time is up or its user's password changes. */
#pragma once
#include "broker/http/api.h"

struct gate *gate_new(const struct node *node);
void gate_free(struct gate *gate);

/* True if a browser says that a page of another origin made the request. */
bool gate_cross_site(const struct http_call *http);

/* A step: sets the call's `user`, who has a tag for the API, or answers 401. */
void gate_admit(struct api_call *call, api_step *next);

/* Each logs the cause and answers 401. The caller learns the reason, but not why a login failed. */
void gate_refuse(struct api_call *call, const char *reason);
void gate_refuse_login(struct api_call *call, const struct error *cause);

/* Handlers. */
void gate_whoami(struct api_call *call);
void gate_log_in(struct api_call *call);
void gate_show_login(struct api_call *call);
void gate_log_out(struct api_call *call);
