#include "broker/node/keys.h"

#include "broker/node/spelling.h"
#include "cluster/lifecycle.h"
#include "common/log.h"

#include <strings.h>

#define UNUSED_KEY(key_name)                   \
    {                                          \
        .name = (key_name), .type = KEY_UNUSED \
    }
#define REFUSED_KEY(key_name, harmless)                                \
    {                                                                  \
        .name = (key_name), .type = KEY_REFUSED, .choices = (harmless) \
    }

// clang-format off
/* The keys of ssl_options, apart from the two files, for another family. */
#define TLS_KEYS(family)                                                                 \
    {family ".password", .type = KEY_SECRET},                                            \
    {family ".cacertfile", .type = KEY_TEXT},                                            \
    {family ".verify", KEY_CHOICE, "verify_none", .choices = "verify_none, verify_peer"}, \
    {family ".fail_if_no_peer_cert", KEY_BOOL, .preset = "false"},                       \
    {family ".depth", KEY_NUMBER, "10", .max = UINT8_MAX},                               \
    {family ".versions.*", KEY_CHOICE, .choices = "tlsv1.2, tlsv1.3"},                   \
    {family ".ciphers.*", .type = KEY_TEXT},                                             \
    {family ".honor_cipher_order", KEY_BOOL, .preset = "true"}

#define WEB_KEYS(family, title, port, tls_port, frame, frames)                                     \
    {family ".tcp.port", KEY_NUMBER, .max = UINT16_MAX, .example = (port),                         \
     .help = title " over WebSockets. " family ".tcp.ip names its address."},                      \
    {family ".tcp.ip", .type = KEY_TEXT},                                                          \
    {family ".ssl.port", KEY_NUMBER, .max = UINT16_MAX, .example = (tls_port),                     \
     .help = "The same over TLS, by ssl_options, or by its keys under " family ".ssl."},           \
    {family ".ssl.ip", .type = KEY_TEXT},                                                          \
    {family ".ssl.certfile", .type = KEY_TEXT},                                                    \
    {family ".ssl.keyfile", .type = KEY_TEXT},                                                     \
    TLS_KEYS(family ".ssl"),                                                                       \
    {family ".ws_path", KEY_TEXT, "/ws", .help = "The path of its URL."},                          \
    {family ".ws_frame", KEY_CHOICE, (frame), .choices = (frames)},                                \
    REFUSED_KEY(family ".ssl.crl_*", "false"),                                                     \
    REFUSED_KEY(family ".proxy_protocol", "false")
// clang-format on

static const struct key keys[] = {
    {"node.name", KEY_TEXT, .example = "warren@host1",
     .help = "NAME@HOST. Other nodes reach this one at HOST. By default, warren@ and the host name."},
    {"node.data_dir", KEY_TEXT, .example = "/var/lib/warren",
     .help = "Created if missing. By default, $XDG_DATA_HOME/warren/NAME."},
    {"node.cookie_file", KEY_TEXT, .example = "/etc/warren/cookie",
     .help = "The cluster's shared secret. Created if missing. By default, ~/.warren.cookie."},
    {"node.bind", KEY_TEXT, .example = "127.0.0.1",
     .help = "The address of every listener that names none. By default, every interface."},
    {"listeners.tcp.default", KEY_LISTENER, "5672", .help = "AMQP: PORT or ADDRESS:PORT."},
    {"listeners.tcp.*", KEY_LISTENER, .example = "local = [::1]:5672",
     .help = "Further AMQP listeners. Naming any one drops the default."},
    {"listeners.tcp", KEY_CHOICE, .choices = "none", .example = "none", .help = "Opens no listener without TLS."},
    {"listeners.ssl.*", KEY_LISTENER, .example = "default = 5671", .help = "AMQP over TLS."},
    {"listeners.ssl", KEY_CHOICE, .choices = "none"},

    {"management.tcp.port", KEY_NUMBER, "15672", .max = UINT16_MAX, .rival = "management.listener.port",
     .help = "The HTTP API and web UI. 0 keeps it closed, and so does setting only management.ssl.port."},
    {"management.tcp.ip", KEY_TEXT, .example = "127.0.0.1", .rival = "management.listener.ip",
     .help = "The address of that port. By default, node.bind."},
    {"management.listener.port", KEY_NUMBER, .max = UINT16_MAX, .rival = "management.tcp.port"},
    {"management.listener.ip", KEY_TEXT, .rival = "management.tcp.ip"},
    {"management.tcp.request_timeout", KEY_NUMBER, "30000", .min = 1, .max = UINT32_MAX,
     .help = "Milliseconds from a request's first byte to its last."},
    {"management.tcp.idle_timeout", KEY_NUMBER, "60000", .min = 1, .max = UINT32_MAX,
     .help = "Milliseconds that a connection may stay idle, or read nothing of a reply."},
    {"management.ssl.port", KEY_NUMBER, .max = UINT16_MAX, .example = "15671",
     .help = "The same over TLS. management.ssl. takes the keys of management.tcp. and of ssl_options."},
    {"management.ssl.ip", .type = KEY_TEXT},
    {"management.ssl.request_timeout", KEY_NUMBER, "30000", .min = 1, .max = UINT32_MAX},
    {"management.ssl.idle_timeout", KEY_NUMBER, "60000", .min = 1, .max = UINT32_MAX},
    {"management.ssl.certfile", KEY_TEXT, .example = "/etc/warren/server.pem", .help = "Its certificate."},
    {"management.ssl.keyfile", KEY_TEXT, .example = "/etc/warren/server.key", .help = "Its key."},
    TLS_KEYS("management.ssl"),
    {"management.http.max_body_size", KEY_BYTES, "20MB", .min = 1024, .max = 1 << 29,
     .help = "The largest body of an HTTP request."},
    {"management.path_prefix", KEY_TEXT, .example = "/warren", .help = "Comes before every path of the API and UI."},
    {"management.hsts.policy", KEY_TEXT, .example = "max-age=31536000",
     .help = "The Strict-Transport-Security header of every reply."},
    {"management.login_session_timeout", KEY_NUMBER, "480", .min = 1, .max = 525600,
     .help = "Minutes that a browser stays logged in."},

    {"distribution.listener.port", KEY_NUMBER, "25672", .min = 1, .max = UINT16_MAX,
     .rival = "distribution.listener.port_range.min", .help = "For other nodes and warrenctl."},
    {"distribution.listener.port_range.min", KEY_NUMBER, .min = 1, .max = UINT16_MAX,
     .rival = "distribution.listener.port"},
    {"distribution.listener.interface", KEY_TEXT, .example = "10.0.0.1",
     .help = "The address of that port. By default, node.bind."},
    {"cluster_name", KEY_TEXT, .example = "orders",
     .help = "Shown to clients, unless set_cluster_name was run. By default, the oldest member's name."},
    {"cluster_formation.classic_config.nodes.*", KEY_NODE, .example = "1 = warren@host1:25672",
     .help = "A blank node joins the first of these that admits it. Only the first listed may found the cluster."},
    {"cluster_formation.node_type", KEY_CHOICE, "disc", .choices = "disc, disk, ram",
     .help = "The type that a blank node joins as."},
    {"cluster_formation.peer_discovery_backend", KEY_CHOICE, "classic_config",
     .choices = "classic_config, rabbit_peer_discovery_classic_config, k8s, kubernetes, rabbit_peer_discovery_k8s",
     .help = "Peers come from the list above, or else are the other pods of this node's StatefulSet."},
    {"cluster_formation.target_cluster_size_hint", KEY_NUMBER, "1", .max = CLUSTER_MAX_MEMBERS,
     .help = "How many of those pods a blank node asks."},
    {"cluster_formation.k8s.ordinal_start", KEY_NUMBER, "0", .max = UINT16_MAX, .help = "The number of the first pod."},
    {"cluster_formation.k8s.seed_node", KEY_NODE, .example = "warren@host1", .help = "Stands in for those pods."},
    {"cluster_silence_timeout", KEY_NUMBER, "2000", .min = 200, .max = 600000,
     .help = "Milliseconds of silence after which a peer is suspect."},

    {"default_vhost", KEY_TEXT, "/", .alias = "RABBITMQ_DEFAULT_VHOST",
     .help = "The default_ keys apply once, when a cluster is founded."},
    {"default_user", KEY_TEXT, "guest", .alias = "RABBITMQ_DEFAULT_USER", .help = "The first user."},
    {"default_pass", KEY_SECRET, "guest", .alias = "RABBITMQ_DEFAULT_PASS", .help = "Its password."},
    {"default_user_tags.administrator", KEY_BOOL, "true", .help = "Whether it is an administrator."},
    {"default_user_tags.*", KEY_BOOL, .example = "impersonator = true", .help = "Its other tags."},
    {"default_permissions.configure", KEY_TEXT, ".*", .help = "What it may declare and delete."},
    {"default_permissions.write", KEY_TEXT, ".*", .help = "What it may publish to."},
    {"default_permissions.read", KEY_TEXT, ".*", .help = "What it may consume from."},
    {"default_queue_type", KEY_CHOICE, .choices = "classic, quorum, stream", .example = "quorum",
     .help = "For each virtual host that is created through this node without one."},
    {"load_definitions", KEY_TEXT, .example = "/etc/warren/definitions.json", .rival = "definitions.local.path",
     .help =
         "A file of definitions, or a folder of them, to import at each start. The default_ keys then do not apply."},
    {"definitions.local.path", KEY_TEXT, .rival = "load_definitions"},
    {"management.load_definitions", KEY_TEXT, .rival = "load_definitions"},
    {"definitions.skip_if_unchanged", KEY_BOOL, "false", .help = "Whether to import them only when they have changed."},
    {"definitions.import_backend", KEY_CHOICE, .choices = "local_filesystem"},
    {"loopback_users.guest", KEY_BOOL, "true", .help = "Whether guest may log in from loopback only."},
    {"loopback_users.*", KEY_BOOL, .example = "monitor = true", .help = "The same for another user."},
    {"loopback_users", KEY_CHOICE, .choices = "none", .example = "none", .help = "Lets every user in from anywhere."},
    {"auth_mechanisms.*", KEY_CHOICE, .choices = "PLAIN, AMQPLAIN, EXTERNAL, ANONYMOUS", .example = "1 = EXTERNAL",
     .help = "By default, PLAIN and AMQPLAIN. ANONYMOUS is never offered."},
    {"password_hashing_module", KEY_CHOICE, "warren_password_hashing_pbkdf2_sha512",
     .choices = "warren_password_hashing_pbkdf2_sha512, rabbit_password_hashing_sha256, "
                "rabbit_password_hashing_sha512, rabbit_password_hashing_md5",
     .help = "For new passwords. RabbitMQ can verify only its own kinds, which are much quicker to guess."},

    {"ssl_options", KEY_CHOICE, .choices = "none"},
    {"ssl_options.certfile", KEY_TEXT, .example = "/etc/warren/server.pem",
     .help = "The server's certificate, then any intermediates, as PEM."},
    {"ssl_options.keyfile", KEY_TEXT, .example = "/etc/warren/server.key",
     .help = "Its key, unless that is in the same file."},
    {"ssl_options.password", KEY_SECRET, .example = "secret", .help = "The key's password."},
    {"ssl_options.cacertfile", KEY_TEXT, .example = "/etc/warren/ca.pem",
     .help = "The authorities that sign clients' certificates."},
    {"ssl_options.verify", KEY_CHOICE, "verify_none", .choices = "verify_none, verify_peer",
     .help = "Whether to ask for a client's certificate and check it."},
    {"ssl_options.fail_if_no_peer_cert", KEY_BOOL, "false", .help = "Whether a client must have one."},
    {"ssl_options.depth", KEY_NUMBER, "10", .max = UINT8_MAX, .help = "The most intermediates in a client's chain."},
    {"ssl_options.versions.*", KEY_CHOICE, .choices = "tlsv1.2, tlsv1.3", .example = "1 = tlsv1.3",
     .help = "By default, both."},
    {"ssl_options.ciphers.*", KEY_TEXT, .example = "1 = TLS_AES_256_GCM_SHA384",
     .help = "OpenSSL's names. By default, only ciphers with forward secrecy and authenticated encryption."},
    {"ssl_options.honor_cipher_order", KEY_BOOL, "true", .help = "Whether the server's order of ciphers decides."},
    {"ssl_cert_login_from", KEY_CHOICE, "distinguished_name",
     .choices = "distinguished_name, common_name, subject_alternative_name, subject_alt_name",
     .help = "The part of a certificate that is the user name for EXTERNAL."},
    {"ssl_cert_login_san_type", KEY_CHOICE, "dns", .choices = "dns, email, uri",
     .help = "The type of the alternative name."},
    {"ssl_cert_login_san_index", KEY_NUMBER, "0", .max = UINT8_MAX, .help = "Its place among the names of that type."},

    {"heartbeat", KEY_NUMBER, "60", .max = UINT16_MAX, .help = "The timeout that the server proposes, in seconds."},
    {"handshake_timeout", KEY_NUMBER, "10000", .min = 1, .max = UINT32_MAX,
     .help = "Milliseconds from connecting to connection.open."},
    {"connection_max", KEY_NUMBER, "infinity", .max = INT64_MAX, .choices = "infinity", .rival = "max_connections",
     .help = "Connections to this node, of every protocol."},
    {"max_connections", KEY_NUMBER, "infinity", .max = INT64_MAX, .choices = "infinity", .rival = "connection_max"},
    {"channel_max", KEY_NUMBER, "2047", .max = UINT16_MAX, .help = "Channels on one connection. 0 means 65535."},
    {"frame_max", KEY_BYTES, "131072", .min = 4096, .max = 1 << 27, .help = "The largest frame."},
    {"max_message_size", KEY_BYTES, "128MiB", .min = 1, .max = 1 << 29, .help = "The largest message body."},
    {"max_transaction_size", KEY_BYTES, "256MiB", .min = 1, .max = INT64_MAX,
     .help = "The uncommitted messages of one connection."},
    {"consumer_timeout", KEY_NUMBER, "1800000", .max = UINT32_MAX,
     .help = "Milliseconds that a delivery may stay unacknowledged. 0 means no limit."},

    {"mqtt.listeners.tcp.*", KEY_LISTENER, .example = "default = 1883", .help = "MQTT: PORT or ADDRESS:PORT."},
    {"mqtt.listeners.tcp", KEY_CHOICE, .choices = "none"},
    {"mqtt.listeners.ssl.*", KEY_LISTENER, .example = "default = 8883", .help = "MQTT over TLS, by ssl_options."},
    {"mqtt.listeners.ssl", KEY_CHOICE, .choices = "none"},
    {"mqtt.vhost", KEY_TEXT, "/", .max = UINT8_MAX,
     .help = "The virtual host of a client whose user name is not VHOST:USER."},
    {"mqtt.ignore_colons_in_username", KEY_BOOL, "false", .help = "Whether a colon is just part of a user name."},
    {"mqtt.ssl_cert_login", KEY_BOOL, "false", .help = "Whether a client's certificate may stand for its login."},
    {"mqtt.exchange", KEY_TEXT, "amq.topic", .max = UINT8_MAX, .help = "The topic exchange that carries its messages."},
    {"mqtt.durable_queue_type", KEY_CHOICE, "quorum", .choices = "quorum, classic",
     .help = "The queues of persistent sessions. Classic ones are mirrored only by a policy."},
    {"mqtt.max_session_expiry_interval_seconds", KEY_NUMBER, "86400", .max = UINT32_MAX, .choices = "infinity",
     .help = "The longest that a session outlives its connection, or infinity."},
    {"mqtt.prefetch", KEY_NUMBER, "10", .min = 1, .max = UINT16_MAX, .help = "Deliveries that may await a PUBACK."},
    {"mqtt.topic_alias_maximum", KEY_NUMBER, "16", .max = UINT16_MAX, .help = "The aliases that a client may set."},
    {"mqtt.max_packet_size_unauthenticated", KEY_BYTES, "65536", .min = 1, .max = 1 << 28,
     .help = "The largest CONNECT."},
    {"mqtt.max_packet_size_authenticated", KEY_BYTES, "16MiB", .min = 1, .max = 1 << 28,
     .help = "The largest other packet."},
    {"mqtt.max_retained_size", KEY_BYTES, "64MiB", .max = 1 << 29,
     .help = "Room for the cluster's retained messages, which every node keeps in memory."},
    REFUSED_KEY("mqtt.proxy_protocol", "false"),
    REFUSED_KEY("mqtt.ssl_cert_client_id_from", NULL),
    {"stomp.listeners.tcp.*", KEY_LISTENER, .example = "default = 61613", .help = "STOMP: PORT or ADDRESS:PORT."},
    {"stomp.listeners.tcp", KEY_CHOICE, .choices = "none"},
    {"stomp.listeners.ssl.*", KEY_LISTENER, .example = "default = 61614", .help = "STOMP over TLS, by ssl_options."},
    {"stomp.listeners.ssl", KEY_CHOICE, .choices = "none"},
    {"stomp.default_vhost", KEY_TEXT, "/", .max = UINT8_MAX,
     .help = "The virtual host of a client that sends no host header."},
    {"stomp.ssl_cert_login", KEY_BOOL, "false", .help = "Whether a client's certificate may stand for its login."},
    {"stomp.default_topic_exchange", KEY_TEXT, "amq.topic", .max = UINT8_MAX, .help = "The exchange behind /topic."},
    {"stomp.default_nack_requeue", KEY_BOOL, "true", .help = "Whether a NACK without a requeue header requeues."},
    {"stomp.hide_server_info", KEY_BOOL, "false", .help = "Whether CONNECTED leaves out the server header."},
    {"stomp.max_frame_size", KEY_BYTES, "128MiB", .min = 1, .max = 1 << 29,
     .help = "The largest body, if max_message_size allows it."},
    REFUSED_KEY("stomp.proxy_protocol", "false"),
    WEB_KEYS("web_mqtt", "MQTT", "15675", "15676", "binary", "binary"),
    WEB_KEYS("web_stomp", "STOMP", "15674", "15673", "text", "text, binary"),
    WEB_KEYS("web_amqp", "AMQP 0-9-1", "15678", "15677", "binary", "binary"),

    {"vm_memory_high_watermark.relative", KEY_RATIO, "0.4", .max = 1, .rival = "vm_memory_high_watermark.absolute",
     .help = "Publishers are blocked above this share of RAM, or of the cgroup's limit."},
    {"vm_memory_high_watermark.absolute", KEY_BYTES, .max = INT64_MAX, .rival = "vm_memory_high_watermark.relative",
     .example = "2GB", .help = "The same in bytes."},
    {"total_memory_available_override_value", KEY_BYTES, .min = 1, .max = INT64_MAX, .example = "4GB",
     .help = "Stands in for the amount of RAM."},
    {"disk_free_limit.absolute", KEY_BYTES, "50MB", .max = INT64_MAX, .rival = "disk_free_limit.relative",
     .help = "Publishers are blocked below this much free space, plus the store's reserve."},
    {"disk_free_limit.relative", KEY_RATIO, .max = 1000, .rival = "disk_free_limit.absolute", .example = "1.0",
     .help = "The same as a multiple of RAM."},
    {"store.cache_size", KEY_BYTES, "0", .max = INT64_MAX,
     .help = "Memory for messages and their index, over all queues. 0 lets the store choose."},
    {"store.segment_size", KEY_BYTES, "0", .max = 1 << 30,
     .help = "The size of a file of the message log. 0 lets the store choose."},
    {"collect_statistics_interval", KEY_NUMBER, "5000", .min = 100, .max = 3600000,
     .help = "Milliseconds over which message rates are measured."},
    {"prometheus.tcp.port", KEY_NUMBER, .min = 1, .max = UINT16_MAX, .example = "15692",
     .help = "Serves /metrics without a login. By default, that is only on the management port."},
    {"prometheus.tcp.ip", KEY_TEXT, .example = "127.0.0.1", .help = "The address of that port. By default, node.bind."},
    {"prometheus.authentication.enabled", KEY_BOOL, "false", .help = "Whether that port asks for a login too."},
    {"prometheus.return_per_object_metrics", KEY_BOOL, "false",
     .help = "Whether /metrics has a series for each queue, exchange, connection and channel."},
    {"log.console.level", KEY_CHOICE, "info", .choices = LOG_LEVEL_NAMES,
     .help = "The least that is logged to standard error."},
    {"log.default.level", KEY_CHOICE, .choices = LOG_LEVEL_NAMES},
    {"log.connection.level", KEY_CHOICE, .choices = LOG_LEVEL_NAMES, .example = "warning",
     .help = "Lines about clients' connections must reach this level too."},
    {"log.console.formatter", KEY_CHOICE, "plaintext", .choices = "plaintext, json", .help = "The form of a log line."},

    UNUSED_KEY("amqp1_0.*"),
    UNUSED_KEY("aws.*"),
    UNUSED_KEY("background_gc_*"),
    UNUSED_KEY("channel_interceptor.*"),
    UNUSED_KEY("channel_max_per_node"),
    UNUSED_KEY("classic_queue.*"),
    UNUSED_KEY("cluster_exchange_limit"),
    UNUSED_KEY("cluster_formation.aws.*"),
    UNUSED_KEY("cluster_formation.consul.*"),
    UNUSED_KEY("cluster_formation.discovery_retry_*"),
    UNUSED_KEY("cluster_formation.dns.*"),
    UNUSED_KEY("cluster_formation.etcd.*"),
    UNUSED_KEY("cluster_formation.internal_lock_retries"),
    UNUSED_KEY("cluster_formation.k8s.*"),
    UNUSED_KEY("cluster_formation.lock_retry_*"),
    UNUSED_KEY("cluster_formation.node_cleanup.*"),
    UNUSED_KEY("cluster_formation.proxy.*"),
    UNUSED_KEY("cluster_formation.randomized_startup_delay_range.*"),
    UNUSED_KEY("cluster_formation.registration.*"),
    UNUSED_KEY("cluster_keepalive_interval"),
    UNUSED_KEY("cluster_partition_handling*"),
    UNUSED_KEY("cluster_queue_limit"),
    UNUSED_KEY("cluster_tags.*"),
    UNUSED_KEY("collect_statistics*"),
    UNUSED_KEY("consumer_max_per_channel"),
    UNUSED_KEY("credentials_obfuscation.*"),
    UNUSED_KEY("default_limits.*"),
    UNUSED_KEY("default_policies.*"),
    UNUSED_KEY("default_worker_pool_size"),
    UNUSED_KEY("definitions.hashing.*"),
    UNUSED_KEY("definitions.https.*"),
    UNUSED_KEY("definitions.tls.*"),
    UNUSED_KEY("delegate_count"),
    UNUSED_KEY("deprecated_features.*"),
    UNUSED_KEY("distribution.listener.port_range.max"),
    UNUSED_KEY("erlang.*"),
    UNUSED_KEY("event_exchange.*"),
    UNUSED_KEY("exchange_types.*"),
    UNUSED_KEY("federation.*"),
    UNUSED_KEY("hipe_compile"),
    UNUSED_KEY("http_dispatch.access_log_dir"),
    UNUSED_KEY("initial_frame_max"),
    UNUSED_KEY("lazy_queue_explicit_gc_run_operation_threshold"),
    UNUSED_KEY("link_max_per_session"),
    UNUSED_KEY("log.*"),
    REFUSED_KEY("management.disable_basic_auth", "false"),
    REFUSED_KEY("management.listener.ssl", "false"),
    REFUSED_KEY("management.oauth_enabled", "false"),
    REFUSED_KEY("management.restrictions.*", "false"),
    REFUSED_KEY("management.ssl.crl_*", "false"),
    UNUSED_KEY("management.*"),
    UNUSED_KEY("management_agent.*"),
    UNUSED_KEY("max_channels_per_connection"),
    UNUSED_KEY("memory_monitor_interval"),
    UNUSED_KEY("message_interceptors.*"),
    UNUSED_KEY("message_store_shutdown_timeout"),
    UNUSED_KEY("metadata_store.*"),
    UNUSED_KEY("mirroring_sync_*"),
    UNUSED_KEY("mnesia_table_loading_*"),
    UNUSED_KEY("motd_file"),
    UNUSED_KEY("mqtt.*"),
    UNUSED_KEY("msg_store_*"),
    UNUSED_KEY("net_ticktime"),
    UNUSED_KEY("node_tags.*"),
    UNUSED_KEY("num_acceptors.*"),
    UNUSED_KEY("prevent_startup_if_node_was_reset"),
    UNUSED_KEY("product.*"),
    UNUSED_KEY("prometheus.*"),
    UNUSED_KEY("queue_explicit_gc_run_operation_threshold"),
    UNUSED_KEY("queue_index_*"),
    UNUSED_KEY("queue_leader_locator"),
    UNUSED_KEY("queue_master_locator"),
    UNUSED_KEY("queue_types.*"),
    UNUSED_KEY("quorum_queue.*"),
    UNUSED_KEY("raft.*"),
    UNUSED_KEY("ranch_connection_max"),
    UNUSED_KEY("reverse_dns_lookups"),
    UNUSED_KEY("runtime_parameters.*"),
    UNUSED_KEY("session_max_per_connection"),
    UNUSED_KEY("shovel.*"),
    UNUSED_KEY("socket_writer.gc_threshold"),
    UNUSED_KEY("ssl_allow_poodle_attack"),
    UNUSED_KEY("ssl_handshake_timeout"),
    UNUSED_KEY("ssl_options.bypass_pem_cache"),
    UNUSED_KEY("ssl_options.client_renegotiation"),
    UNUSED_KEY("ssl_options.hibernate_after"),
    UNUSED_KEY("ssl_options.honor_ecc_order"),
    UNUSED_KEY("ssl_options.log_*"),
    UNUSED_KEY("ssl_options.reuse_sessions"),
    UNUSED_KEY("ssl_options.secure_renegotiate"),
    UNUSED_KEY("stomp.*"),
    UNUSED_KEY("stream.*"),
    UNUSED_KEY("sysmon_handler.*"),
    UNUSED_KEY("tcp_listen_options*"),
    UNUSED_KEY("tracing.*"),
    UNUSED_KEY("vhost_max"),
    UNUSED_KEY("vhost_restart_strategy"),
    UNUSED_KEY("vm_memory_calculation_strategy"),
    UNUSED_KEY("vm_memory_high_watermark_paging_ratio"),
    UNUSED_KEY("web_amqp.*"),
    UNUSED_KEY("web_mqtt.*"),
    UNUSED_KEY("web_stomp.*"),

    REFUSED_KEY("anonymous_login_*", "none"),
    REFUSED_KEY("auth_backends.*", "internal, rabbit_auth_backend_internal"),
    REFUSED_KEY("auth_cache.*", NULL),
    REFUSED_KEY("auth_http.*", NULL),
    REFUSED_KEY("auth_ldap.*", NULL),
    REFUSED_KEY("auth_oauth2.*", NULL),
    REFUSED_KEY("credential_validator.*", NULL),
    REFUSED_KEY("default_users.*", NULL),
    REFUSED_KEY("http_dispatch.auth_backends.*", "internal, rabbit_auth_backend_internal"),
    REFUSED_KEY("proxy_protocol", "false"),
    REFUSED_KEY("ssl_options.cacerts.*", NULL),
    REFUSED_KEY("ssl_options.cert", NULL),
    REFUSED_KEY("ssl_options.crl_*", "false"),
    REFUSED_KEY("ssl_options.dh", NULL),
    REFUSED_KEY("ssl_options.dhfile", NULL),
    REFUSED_KEY("ssl_options.key.*", NULL),
    REFUSED_KEY("ssl_options.psk_identity", NULL),
    REFUSED_KEY("trust_store.*", NULL),
    {0},
};

const struct key *keys_all(void)
{
    return keys;
}

size_t key_stem(const struct key *key)
{
    return strcspn(key->name, "*");
}

bool key_is_family(const struct key *key)
{
    return key->name[key_stem(key)] == '*';
}

const struct key *key_find(const char *name)
{
    for (const struct key *key = keys; key->name; key++) {
        size_t stem = key_stem(key);
        if (strncasecmp(key->name, name, stem) != 0)
            continue;
        /* Only a family that is ignored may have an empty suffix. */
        if (name[stem] ? key_is_family(key) : !key_is_family(key) || key->type == KEY_UNUSED)
            return key;
    }
    return NULL;
}

const struct key *key_nearest(const char *name)
{
    const struct key *nearest = keys;
    size_t least = SIZE_MAX;
    for (const struct key *key = keys; key->name; key++) {
        struct slice typed = slice_from(name), known = slice_of(key->name, key_stem(key));
        if (key_is_family(key))
            typed.size = min_u64(typed.size, known.size);
        size_t distance = spelling_distance(typed, known) + key_is_family(key);
        if (key->help && distance < least) {
            least = distance;
            nearest = key;
        }
    }
    return nearest;
}

void keys_print_example(struct buf *out)
{
    buf_printf(out, "## Every setting of a Warren node, with its default or, where marked, an example.\n"
                    "## `warren --example-config` prints this file. docs/configuration.md gives the syntax.\n");
    for (const struct key *key = keys; key->name; key++) {
        if (!key->help)
            continue;
        buf_printf(out, "\n## %s\n", key->help);
        if (key->choices && strchr(key->choices, ','))
            buf_printf(out, "## One of: %s.\n", key->choices);
        buf_printf(out, "# %.*s%s%s%s\n", (int)key_stem(key), key->name, key_is_family(key) ? "" : " = ",
                   key->preset ? key->preset : key->example, key->preset ? "" : "  # example");
    }
}
