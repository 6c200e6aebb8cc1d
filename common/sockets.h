/* Bare sockets, for a library that does its own I/O. All else uses stream.h. */
#pragma once
#include "common/stream.h"

/* A non-blocking socket that listens as listener_new's does. -1 on failure, with the address and cause in *error. */
int sockets_listen(const char *address, uint16_t port, struct error *error);

struct endpoint sockets_peer(int fd);

/* Keeps the connection open for a bounded time after the caller has closed `fd`, and discards what arrives. Closing it
 * while the peer still writes would reset it, and the peer might never read what it was last sent. */
void sockets_linger(struct net *net, int fd);
