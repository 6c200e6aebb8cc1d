#include "broker/node/files.h"
#include "broker/node/flags.h"
#include "broker/node/front.h"
#include "broker/node/keys.h"
#include "broker/node/settings_file.h"
#include "broker/node/units.h"
#include "tests/support/suite.h"

#include <stdlib.h>
#include <unistd.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct settings *parsed(const char *text)
{
    struct settings *settings = settings_new();
    struct error error;
    ck_assert_msg(settings_parse(settings, "f", slice_from(text), &error), "%s", error.text);
    return settings;
}

static void assert_refused(struct slice text, const char *words)
{
    struct settings *settings = settings_new();
    struct error error;
    ck_assert(!settings_parse(settings, "f", text, &error));
    ck_assert_msg(strstr(error.text, words), "'%s' lacks '%s'", error.text, words);
    settings_free(settings);
}

START_TEST(untidy_files_read_as_tidy_ones)
{
    const char *const forms[] = {
        "heartbeat = 5\nssl_options.verify = verify_peer\nloopback_users.Ann = true\n",
        "\xEF\xBB\xBFheartbeat = 5\r\nssl_options.verify = verify_peer\r\nloopback_users.Ann = true\r\n",
        "heartbeat\u00a0=\u00a05\u00a0# s\nssl_options.verify = verify_peer\nloopback_users.Ann = true",
        "heartbeat=5\rssl_options.verify='verify_peer'\rloopback_users.Ann=\"on\"",
        "\n # note\n\tHeartbeat\t=  5  # seconds\nSSL_OPTIONS.VERIFY = Verify_Peer \nLoopback_Users.Ann = TRUE",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct settings *settings = parsed(forms[i]);
        struct buf text = {0};
        settings_print(settings, &text);
        ck_assert_str_eq((const char *)text.data, forms[0]);
        buf_deinit(&text);
        settings_free(settings);
    }
}

START_TEST(passwords_keep_every_character)
{
    const char *const cases[][2] = {
        {"default_pass = a#b=c", "a#b=c"},
        {"default_pass = 'a # $(B) ' # why", "a # $(B) "},
        {"default_pass = \"a\"", "\"a\""},
        {"default_pass = x$(WORD)y", "xsecrety"},
    };
    setenv("WORD", "secret", 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct settings *settings = parsed(cases[i][0]);
        ck_assert_str_eq(settings_text(settings, "default_pass"), cases[i][1]);
        settings_free(settings);
    }
}

START_TEST(faults_name_the_line_and_the_cause)
{
    assert_refused(SLICE("\r\n\r\nhartbeat = 5"), "f:3: unknown setting 'hartbeat'; the nearest is 'heartbeat'");
    assert_refused(SLICE("listener.ssl.default = 5"), "the nearest is 'listeners.ssl.*'");
    assert_refused(SLICE("heartbeat"), "f:1: expected 'key = value'");
    assert_refused(SLICE("heartbeat = 65536"), "from 0 to 65535");
    assert_refused(SLICE("heartbeat ="), "a whole number");
    assert_refused(SLICE("vm_memory_high_watermark.relative = 0,4"), "a decimal");
    assert_refused(SLICE("listeners.tcp.default = host:"), "ADDRESS:PORT");
    assert_refused(SLICE("default_user = 'open"), "must end with its quote");
    assert_refused(SLICE("default_user = $(WARREN_TEST_UNSET)"), "no variable");
    assert_refused(SLICE("h\0e\0"), "UTF-16");
    assert_refused(SLICE("auth_backends.1 = ldap"), "weaken security");
    assert_refused(SLICE("default_users.ann.password = secret"), "weaken security");
    assert_refused(SLICE("ssl_options.crl_check = true"), "weaken security");
    assert_refused(SLICE("ssl_options.versions.1 = tlsv1"), "one of tlsv1.2, tlsv1.3");
}

START_TEST(tuning_keys_are_unused_and_harmless_security_keys_pass)
{
    struct settings *settings = parsed("tcp_listen_options.backlog = 128\nauth_backends.1 = internal");
    struct setting setting;
    size_t position = 0;
    ck_assert(settings_next(settings, "", &position, &setting) && setting.unused);
    ck_assert(settings_next(settings, "", &position, &setting) && !setting.unused);
    settings_free(settings);
}

START_TEST(sizes_follow_rabbitmq)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } sizes[] = {{"7", 7}, {"1kB", 1000}, {"1k", 1024}, {"2 mib", 2 << 20}, {"1.5GB", 1500000000}, {"1Gi", 1 << 30}};
    const char *const wrong[] = {"", "MB", "-1", "0.4", "1e3", "0x10", "1,000", "1.2.3MB", "5 MBs", "99999999TB"};
    uint64_t bytes;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        ck_assert(units_bytes(sizes[i].text, &bytes) && bytes == sizes[i].bytes);
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        ck_assert_msg(!units_bytes(wrong[i], &bytes), "%s", wrong[i]);
}

START_TEST(flags_beat_the_environment_which_beats_the_file)
{
    char path[] = "/tmp/warren-settings-XXXXXX";
    int fd = mkstemp(path);
    dprintf(fd, "heartbeat = 1\nchannel_max = 1\nconsumer_timeout = 1\nlisteners.tcp.default = 127.0.0.1:1\n"
                "vm_memory_high_watermark.absolute = 1GB\ncluster_formation.classic_config.nodes.9 = old\n");
    close(fd);
    struct settings *settings = settings_new();
    enum flags_action action;
    struct error error;
    ck_assert(flags_read(WORDS("--set", "heartbeat=3", "--port=9", "--join", "new", "--name", "a@b", "--config", path),
                         WORDS("WARREN_HEARTBEAT=2", "WARREN_CHANNEL_MAX=2", "WARREN_PORT=tcp://x",
                               "WARREN_VM_MEMORY_HIGH_WATERMARK_RELATIVE=0.5", "RABBITMQ_DEFAULT_USER=ann"),
                         settings, &action, &error));
    unlink(path);
    ck_assert_uint_eq(settings_number(settings, "heartbeat"), 3);
    ck_assert_uint_eq(settings_number(settings, "channel_max"), 2);
    ck_assert_uint_eq(settings_number(settings, "consumer_timeout"), 1);
    ck_assert_str_eq(settings_text(settings, "default_user"), "ann");
    ck_assert_str_eq(settings_text(settings, "listeners.tcp.default"), "127.0.0.1:9");
    ck_assert(!settings_given(settings, "vm_memory_high_watermark.absolute"));
    ck_assert(!settings_given(settings, "cluster_formation.classic_config.nodes.9"));
    settings_free(settings);
}

START_TEST(a_named_listener_drops_the_default)
{
    struct settings *settings = parsed("node.bind = 10.0.0.1\nlisteners.tcp.a = :::5\nlisteners.tcp.b = 6");
    struct front front;
    struct error error;
    ck_assert(front_init(&front, settings, &error));
    ck_assert_uint_eq(front.listener_count, 2);
    ck_assert_str_eq(front_host(&front.listeners[0]), "::");
    ck_assert_str_eq(front_host(&front.listeners[1]), "10.0.0.1");
    ck_assert_str_eq(front.loopback_users[0], "guest");
    front_deinit(&front);
    settings_free(settings);
}

START_TEST(the_example_file_is_in_step_and_every_line_of_it_is_valid)
{
    struct buf file = {0}, printed = {0};
    struct error error;
    keys_print_example(&printed);
    ck_assert_msg(files_read("cluster.conf.example", SETTINGS_MAX_FILE_BYTES, &file, &error), "%s", error.text);
    ck_assert_msg(slice_equal(buf_slice(&file), buf_slice(&printed)), "run warren --example-config");
    for (char *line = (char *)printed.data; (line = strstr(line, "\n# ")); line++)
        line[1] = ' ';
    struct settings *settings = parsed((const char *)printed.data);
    ck_assert(settings_given(settings, "heartbeat") && settings_given(settings, "listeners.ssl.default"));
    settings_free(settings);
    buf_deinit(&file);
    buf_deinit(&printed);
}

SUITE("settings", untidy_files_read_as_tidy_ones, passwords_keep_every_character, faults_name_the_line_and_the_cause,
      tuning_keys_are_unused_and_harmless_security_keys_pass, sizes_follow_rabbitmq,
      flags_beat_the_environment_which_beats_the_file, a_named_listener_drops_the_default,
      the_example_file_is_in_step_and_every_line_of_it_is_valid)
