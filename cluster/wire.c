#include "cluster/wire.h"

void hello_encode(const struct hello *hello, struct buf *out)
{
    buf_u16(out, hello->protocol);
    buf_u8(out, (uint8_t)hello->role);
    if (hello->role == ROLE_CLIENT)
        return;
    buf_u16(out, hello->shard);
    buf_u32(out, hello->feature_level);
    buf_u64(out, hello->cluster);
    buf_u64(out, hello->node);
    buf_u64(out, hello->incarnation);
    buf_u64(out, hello->target);
    address_encode(&hello->address, out);
    if (hello->role == ROLE_DETOUR)
        buf_u64(out, hello->via);
}

bool hello_decode(struct slice payload, struct hello *out)
{
    struct cursor c = cursor_over(payload);
    *out = (struct hello){.protocol = cursor_u16(&c), .role = ROLE_CLIENT};
    if (out->protocol != WIRE_PROTOCOL)
        return cursor_ok(&c);
    uint8_t role = cursor_u8(&c);
    if (role != ROLE_CONTROL && role != ROLE_BULK && role != ROLE_DETOUR)
        return role == ROLE_CLIENT;
    out->role = (enum link_role)role;
    out->shard = cursor_u16(&c);
    out->feature_level = cursor_u32(&c);
    out->cluster = cursor_u64(&c);
    out->node = cursor_u64(&c);
    out->incarnation = cursor_u64(&c);
    out->target = cursor_u64(&c);
    address_decode(&c, &out->address);
    out->via = role == ROLE_DETOUR ? cursor_u64(&c) : 0;
    return cursor_ok(&c) && out->node && out->incarnation && (out->via || role != ROLE_DETOUR);
}

const char *refusal_text(uint8_t refusal)
{
    switch (refusal) {
    case REFUSAL_PROTOCOL:
        return "it speaks another version of the link protocol; run the same release on both";
    case REFUSAL_NO_CLUSTER:
        return "the node there is in no cluster; if its disk was wiped, run forget_cluster_node so that it can join";
    case REFUSAL_OTHER_CLUSTER:
        return "the node there is in another cluster; if it was wiped or reset, run forget_cluster_node and join it "
               "again";
    case REFUSAL_OTHER_NODE:
        return "another member now has that address";
    case REFUSAL_FORGOTTEN:
        return "this node was removed from its cluster; its data is untouched, and reset discards it so that the node "
               "can start afresh";
    case REFUSAL_OUTDATED:
        return "this node's data directory is older than one that its cluster has seen, as after a restore; its data "
               "is untouched: put the newer one back, or run forget_cluster_node on a member and reset here";
    case REFUSAL_TWIN:
        return "a node with this node's identity is running at another address; a data directory must not be copied";
    case REFUSAL_FULL:
        return "it has too many peers";
    default:
        return "it refused the link";
    }
}

void report_encode(const struct report *report, struct buf *out)
{
    buf_u64(out, report->uptime);
    buf_u8(out, (uint8_t)report->count);
    for (size_t i = 0; i < report->count; i++) {
        buf_u64(out, report->sightings[i].node);
        buf_u64(out, report->sightings[i].incarnation);
        buf_u8(out, (uint8_t)report->sightings[i].hearing);
    }
}

bool report_decode(struct slice payload, struct report *out)
{
    struct cursor c = cursor_over(payload);
    out->uptime = cursor_u64(&c);
    size_t count = cursor_u8(&c);
    for (out->count = 0; out->count < count; out->count++) {
        uint64_t node = cursor_u64(&c), incarnation = cursor_u64(&c);
        uint8_t hearing = cursor_u8(&c);
        if (out->count == COUNT_OF(out->sightings) || hearing > HEARING_SUSPECT)
            return false;
        out->sightings[out->count] = (struct sighting){node, incarnation, (enum hearing)hearing};
    }
    return cursor_ok(&c);
}
