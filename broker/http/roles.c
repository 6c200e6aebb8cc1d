#include "broker/http/roles.h"

#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/routing/vhost.h"

bool roles_administer(const json_t *user)
{
    return value_lists(json_object_get(user, "tags"), "administrator");
}

static bool tagged(const json_t *user, const char *tag)
{
    return roles_administer(user) || value_lists(json_object_get(user, "tags"), tag);
}

bool roles_monitor(const json_t *user)
{
    return tagged(user, "monitoring");
}

bool roles_manage(const json_t *user)
{
    return tagged(user, "management") || tagged(user, "policymaker") || tagged(user, "monitoring");
}

static struct principal caller_in(const struct api_call *call, struct slice vhost)
{
    return (struct principal){document_text(call->user, "name"), vhost};
}

static bool member_of(const struct api_call *call, struct slice vhost)
{
    struct error unused;
    return access_check_vhost(call->api->node->broker->access, caller_in(call, vhost), &unused);
}

/* A virtual host that does not exist is left for the route to report. */
static bool in_vhost(const struct api_call *call)
{
    struct slice vhost = api_field(call, "vhost");
    return roles_administer(call->user) || !vhost_find(call->api->node->broker->router, vhost) ||
           member_of(call, vhost);
}

bool roles_admit(const struct api_call *call, struct error *error)
{
    switch (call->route->role) {
    case ROLE_ADMINISTRATOR:
        return roles_administer(call->user) || error_set(error, 0, "Not administrator user");
    case ROLE_MONITOR:
        return roles_monitor(call->user) || error_set(error, 0, "Not monitor user");
    case ROLE_GLOBAL_POLICYMAKER:
    case ROLE_POLICYMAKER:
        return (tagged(call->user, "policymaker") && in_vhost(call)) || error_set(error, 0, ROLES_NOT_YOURS);
    case ROLE_BRIDGER:
        return roles_monitor(call->user) || tagged(call->user, "policymaker") ||
               error_set(error, 0, "Not monitor user");
    case ROLE_MEMBER:
    case ROLE_WATCHER:
    case ROLE_OWNER:
        return in_vhost(call) || (call->route->role == ROLE_WATCHER && roles_monitor(call->user)) ||
               error_set(error, 0, "User not authorised to access virtual host");
    default:
        return true;
    }
}

bool roles_permit(const struct api_call *call, struct error *error)
{
    enum route_needs needs = call->route->needs;
    struct access *access = call->api->node->broker->access;
    struct principal who = caller_in(call, api_field(call, "vhost"));
    return needs == NEEDS_NO_PERMISSION ||
           (access_check_vhost(access, who, error) &&
            access_check(access, who, needs == NEEDS_READ ? PERMISSION_READ : PERMISSION_CONFIGURE, RESOURCE_QUEUE,
                         api_field(call, "queue"), error));
}

json_t *roles_vhosts(const struct api_call *call)
{
    json_t *names = json_array();
    size_t position = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(call->api->node->broker->router, &position));) {
        if (member_of(call, vhost->name))
            json_array_append_new(names, text_to_json(vhost->name));
    }
    return names;
}

void roles_restrict_rows(struct api_call *call)
{
    enum role role = call->route->role;
    call->own_rows = role == ROLE_OWNER && !roles_monitor(call->user);
    bool scoped = role == ROLE_WATCHER ? !roles_monitor(call->user)
                                       : (role == ROLE_MEMBER || role == ROLE_POLICYMAKER || role == ROLE_BRIDGER) &&
                                             !roles_administer(call->user);
    if (!scoped || call->vhosts)
        return;
    json_t *names = roles_vhosts(call);
    call->vhosts = value_set_of(names);
    json_decref(names);
}

bool roles_show(const struct api_call *call, const json_t *row)
{
    const struct row_form *form = call->route->form;
    if (call->own_rows)
        return json_equal(json_object_get(row, "user"), json_object_get(call->user, "name"));
    struct slice vhost = document_text(row, form && form->vhost_field ? form->vhost_field : "vhost");
    if (!vhost.size)
        vhost = api_field(call, "vhost");
    return !call->vhosts || value_in_set(call->vhosts, vhost);
}
