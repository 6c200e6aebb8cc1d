/* Who a node is and where it keeps its things: the settings whose defaults depend on the machine. */
#pragma once
#include "broker/node/settings.h"

/* Gives node.name (as NAME@HOST), node.data_dir and node.cookie_file their values. Call it after all sources. */
MUST_USE bool place_complete(struct settings *settings, struct error *error);

/* The cookie's file in the home directory. */
#define PLACE_COOKIE ".warren.cookie"
