/* From a new connection to a link with a known peer or client.
 *
 * The dialler sends a hello. The acceptor answers with its own or with a refusal, and the dialler may refuse in turn.
 * When two nodes dial each other at once, the one with the lower id decides which link stays. */
#pragma once
#include "cluster/peer.h"

MUST_USE bool greeting_listen(struct cluster *cluster, const char *bind, struct error *error);
/* Stops listening, and closes the links of strangers and clients. */
void greeting_close(struct cluster *cluster);

/* Dials the link that the peer lacks. peer_attach or peer_dial_failed follows, unless the link is closed first. */
struct link *greeting_dial(struct peer *peer);
/* The same through a third member. It ends in peer_attach or peer_drop_bulk. */
struct link *greeting_dial_detour(struct peer *peer, const struct peer *third);
/* Sends the refusal and closes the link. */
void greeting_refuse(struct link *link, enum refusal refusal);
