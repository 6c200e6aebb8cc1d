/* An end in this cluster: a session with one channel. With a user in its URI, it has that user's permissions. */
#include "broker/amqp/command.h"
#include "broker/auth/login.h"
#include "broker/bridge/end.h"

#include <stdio.h>

struct local {
    struct end end;
    struct session *session;
    struct channel *channel;
    struct login login;
    uint32_t asked;
};

static struct local *local_of(struct end *end)
{
    return CONTAINER_OF(end, struct local, end);
}

static void on_reply(void *owner, const struct channel_reply *reply)
{
    struct local *local = owner;
    if (!reply->error && local->asked == QUEUE_DECLARE)
        local->end.messages = reply->messages;
    end_answered(&local->end, reply->error);
}

static void on_deliver(void *owner, const struct channel_delivery *delivery)
{
    const struct end *end = owner;
    end->ops->on_message(end->owner, delivery);
}

static void on_confirm(void *owner, uint64_t number, bool multiple, bool accepted)
{
    const struct end *end = owner;
    if (end->state != END_FAILED)
        end->ops->on_confirm(end->owner, number, multiple, accepted);
}

static void on_cancel(void *owner, UNUSED struct slice consumer_tag)
{
    end_fail(owner, "the queue was deleted or is down");
}

static void on_return(void *owner, UNUSED int code, const struct message *message)
{
    end_returned(owner, message->routing_key);
}

static void release(struct end *end)
{
    login_abandon(&local_of(end)->login);
    if (local_of(end)->session)
        session_close(local_of(end)->session);
    local_of(end)->session = NULL;
}

static void on_failure(void *owner, const struct error *error)
{
    end_fail(owner, "%s", error->text);
    release(owner);
}

static void on_open(void *owner, const struct error *error)
{
    static const struct channel_ops ops = {on_reply, on_deliver, on_cancel, on_return, on_confirm, on_failure};
    struct local *local = owner;
    if (error) {
        on_failure(owner, error);
        return;
    }
    local->channel = channel_new(local->session, 1, &ops, local);
    local->end.state = END_OPEN;
    end_changed(&local->end);
}

static void on_resume(void *owner)
{
    end_changed(owner);
}

static void describe(UNUSED void *owner, json_t *row)
{
    json_object_set_new(row, "protocol", json_string("Direct 0-9-1"));
}

static void on_login(struct login *login, const struct error *refusal)
{
    struct local *local = CONTAINER_OF(login, struct local, login);
    if (refusal)
        end_fail(&local->end, "the user name or the password is wrong");
    else
        session_open(local->session, slice_from(local->end.vhost));
}

static void send_method(struct end *end, const struct method *method)
{
    struct local *local = local_of(end);
    struct error error;
    local->asked = method->id;
    if (method->id == BASIC_QOS) {
        channel_set_prefetch(local->channel, method->prefetch_count, false);
        end_answered(end, NULL);
    } else if (method->id == CONFIRM_SELECT) {
        end_answered(end, channel_select_confirms(local->channel, &error) ? NULL : &error);
    } else {
        bool known = command_run(local->channel, method);
        ASSERT(known);
    }
}

static void publish(struct end *end, const struct message *message, bool mandatory)
{
    struct channel *channel = local_of(end)->channel;
    if (message->body.size > end->options->max_message_bytes) {
        end_fail(end, "a message of %zu bytes is larger than max_message_size", message->body.size);
        return;
    }
    struct error error;
    struct publication publication = {message->exchange, message->routing_key, message->properties, message->body};
    struct blob *composed = channel_compose(channel, &publication, &error);
    if (!composed || !channel_publish(channel, composed, mandatory, false, &error))
        end_fail(end, "%s", error.text);
}

static void ack(struct end *end, uint64_t last_tag)
{
    struct error error;
    if (!channel_settle(local_of(end)->channel, last_tag, true, SETTLE_ACK, &error))
        end_fail(end, "%s", error.text);
}

static bool has_room(struct end *end)
{
    return session_may_publish(local_of(end)->session);
}

static void pause_deliveries(struct end *end, bool paused)
{
    session_set_congested(local_of(end)->session, paused);
}

static void close_now(struct end *end)
{
    release(end);
    end->state = END_CLOSED;
    end_changed(end);
}

struct end *end_open_local(const struct end *blank, const struct url *url, const char *name)
{
    static const struct end_kind kind = {send_method, publish, ack, has_room, pause_deliveries, close_now, release};
    static const struct session_ops ops = {
        .on_open = on_open, .on_evict = on_failure, .on_resume = on_resume, .describe = describe};
    const struct bridges_options *options = blank->options;
    struct local *local = xmalloc(sizeof *local);
    *local = (struct local){.end = *blank, .login.done = on_login};
    local->end.kind = &kind;
    snprintf(local->end.cluster_name, sizeof local->end.cluster_name, "%s", options->cluster_name);
    struct slice user = url->has_user ? slice_from(url->user) : SLICE("none");
    local->session = session_new(
        options->sessions,
        &(struct session_options){
            .name = slice_from(name), .user = user, .trusted = !url->has_user, .ops = &ops, .owner = local});
    if (url->has_password)
        login_start(options->logins,
                    &(struct credentials){.user = user, .password = slice_from(url->password), .loopback = true},
                    &local->login);
    else
        session_open(local->session, slice_from(url->vhost));
    return &local->end;
}
