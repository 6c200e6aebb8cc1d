/* The routes that take more than running one operation with the call's fields. */
#pragma once
#include "broker/http/api.h"

api_step serve_overview, serve_cluster_name, serve_nothing_listed, serve_export, serve_copies_check;
api_step serve_queue_list, serve_queue_details, serve_queue_purge, serve_queue_action;
api_step serve_binding, serve_new_binding;
api_step serve_connection, serve_own, serve_channel_details;
api_step serve_vhost, serve_vhost_deletion, serve_vhost_limit, serve_user_limit, serve_parameter;
