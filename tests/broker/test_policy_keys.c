#include "broker/amqp/reply.h"
#include "broker/routing/policy.h"
#include "tests/support/suite.h"

/* `refusal` is part of the error's text, or NULL if the policy is valid. */
static void expect_spec(enum policy_kind kind, struct policy_spec spec, const char *definition, const char *refusal)
{
    json_t *json = json_loads(definition, 0, NULL);
    ck_assert_ptr_nonnull(json);
    spec.definition = json;
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error = {0};
    bool valid = policy_put(kind, &spec, txn, &error);
    ck_assert_msg(valid == !refusal, "%s: %s", definition, error.text);
    ck_assert_msg(valid || (error.code == REPLY_PRECONDITION_FAILED && strstr(error.text, refusal)), "%s", error.text);
    mnesia_txn_free(txn);
    json_decref(json);
}

static struct policy_spec plain(void)
{
    return (struct policy_spec){SLICE("/"), SLICE("p"), SLICE("^q"), .apply_to = SLICE("all")};
}

static void expect(const char *definition, const char *refusal)
{
    expect_spec(POLICY_USER, plain(), definition, refusal);
}

START_TEST(values_must_suit_their_keys)
{
    expect("{\"message-ttl\":0,\"expires\":1,\"delivery-limit\":-1,\"dead-letter-exchange\":\"\"}", NULL);
    expect("{\"message-ttl\":-1}", "-1 is not a valid message TTL");
    expect("{\"message-ttl\":315360000001}", "is not a valid message TTL");
    expect("{\"expires\":0}", "0 is not a valid queue expiry");
    expect("{\"max-length\":\"5\"}", "\"5\" is not a valid maximum length");
    expect("{\"max-length\":1.5}", "is not a valid maximum length");
    expect("{\"overflow\":\"spill\"}", "use one of drop-head, reject-publish, reject-publish-dlx");
    expect("{\"alternate-exchange\":1}", "is not a valid alternate exchange name");
    expect("{\"colour\":1}", "[colour] are not recognised");
    expect("{}", "no policy provided");
    expect("[]", "must be a JSON object");
}
END_TEST

START_TEST(mirroring_keys_must_agree)
{
    expect("{\"ha-mode\":\"all\",\"ha-sync-mode\":\"manual\",\"ha-promote-on-failure\":\"when-synced\"}", NULL);
    expect("{\"ha-mode\":\"exactly\",\"ha-params\":2}", NULL);
    expect("{\"ha-mode\":\"nodes\",\"ha-params\":[\"a@b\"]}", NULL);
    expect("{\"ha-mode\":\"some\"}", "not a valid ha-mode value");
    expect("{\"ha-mode\":\"all\",\"ha-params\":2}", "does not take parameters");
    expect("{\"ha-mode\":\"exactly\"}", "positive integer");
    expect("{\"ha-mode\":\"exactly\",\"ha-params\":0}", "positive integer");
    expect("{\"ha-mode\":\"nodes\",\"ha-params\":[]}", "list of node names");
    expect("{\"ha-mode\":\"nodes\",\"ha-params\":[1]}", "list of node names");
    expect("{\"ha-sync-mode\":\"automatic\"}", "ha-mode must be specified");
}
END_TEST

START_TEST(operators_have_fewer_keys)
{
    expect_spec(POLICY_OPERATOR, plain(), "{\"max-length\":1}", NULL);
    expect_spec(POLICY_OPERATOR, plain(), "{\"dead-letter-exchange\":\"x\"}", "not recognised operator policy");
}
END_TEST

START_TEST(name_pattern_and_scope_are_checked)
{
    struct policy_spec specs[] = {plain(), plain(), plain()};
    specs[0].name = SLICE("");
    specs[1].pattern = SLICE("(");
    specs[2].apply_to = SLICE("things");
    expect_spec(POLICY_USER, specs[0], "{\"expires\":1}", "1 to 255 bytes");
    expect_spec(POLICY_USER, specs[1], "{\"expires\":1}", "parenthesis");
    expect_spec(POLICY_USER, specs[2], "{\"expires\":1}", "apply-to 'things' unrecognised");
}
END_TEST

SUITE("policy_keys", values_must_suit_their_keys, mirroring_keys_must_agree, operators_have_fewer_keys,
      name_pattern_and_scope_are_checked)
