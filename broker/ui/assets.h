/* The web UI's files, which the assembler copies from web/ into the program. */
#pragma once
#include "common/slice.h"

/* To be sent with each file. Trusted types make the browser refuse any text that a script hands it as markup. */
#define UI_CONTENT_SECURITY_POLICY                                                                      \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "     \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; " \
    "trusted-types 'none'"

/* Lives as long as the program. */
struct ui_asset {
    struct slice body;
    const char *content_type;
};

/* Finds the file for a path such as "/" or "/app.js". False if there is none. */
MUST_USE bool ui_asset(struct slice path, struct ui_asset *out);
