/* What a message can be looked up by: its message-id, and the values of the one header that its queue names. */
#pragma once
#include "broker/store/lookup.h"

/* The kinds of a lookup_term. They are hashed into stored runs, so they never change. */
enum { TERM_MESSAGE_ID = 1, TERM_KEY = 2 };

/* A lookup_scanner whose scheme is the header's name, or empty. A key is a text, an integer in decimal, or each of
 * those in an array. */
void terms_scan(struct slice header, struct slice message, lookup_visitor *visit, void *owner);

bool terms_include(struct slice header, struct slice message, struct lookup_term term);
