#include "broker/http/routes.h"
#include "tests/support/suite.h"

static const struct route *find(const char *method, const char *path, json_t *variables)
{
    struct buf methods = {0};
    const struct route *route = route_find(method, path, variables, &methods);
    buf_deinit(&methods);
    return route;
}

START_TEST(every_route_can_be_reached_and_names_an_operation_that_exists)
{
    const struct route *route;
    for (size_t i = 0; (route = route_at(i)); i++) {
        char method[8], path[128];
        ck_assert_int_eq(sscanf(route->request, "%7s %127s", method, path), 2);
        json_t *variables = json_object();
        ck_assert_msg(find(method, path, variables) == route, "%s is hidden by an earlier route", route->request);
        json_decref(variables);
        ck_assert_msg(route->operation ? operation_find(route->operation) != NULL : route->handler != NULL, "%s",
                      route->request);
    }
}

START_TEST(variables_are_decoded_once)
{
    json_t *variables = json_object(), *expected = json_pack("{ss ss}", "vhost", "/", "queue", "a+b %2F\xC3\xBC");
    ck_assert_str_eq(find("PUT", "/api/queues/%2f/a+b%20%252F%C3%BC/", variables)->operation, "declare_queue");
    ck_assert(json_equal(variables, expected));
    json_decref(variables);
    json_decref(expected);
}

START_TEST(what_cannot_be_a_name_is_null)
{
    char too_long[300] = "/api/queues/v/";
    memset(too_long + strlen(too_long), 'n', UINT8_MAX + 1);
    const char *paths[] = {"/api/queues/v/a%00b", "/api/queues/v/%FF", too_long};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        json_t *variables = json_object();
        ck_assert_ptr_nonnull(find("PUT", paths[i], variables));
        ck_assert(json_is_null(json_object_get(variables, "queue")));
        json_decref(variables);
    }
}

SUITE("routes", every_route_can_be_reached_and_names_an_operation_that_exists, variables_are_decoded_once,
      what_cannot_be_a_name_is_null)
