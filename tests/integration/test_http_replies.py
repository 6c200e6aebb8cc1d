"""Warren's replies against RabbitMQ's, field by field. support/http_tour.py says how to record those anew."""

import json
import re
from pathlib import Path

from support.http_tour import Tour
from support.web import api_of

RECORDINGS = {file.stem: json.loads(file.read_text()) for file in (Path(__file__).parent / "rabbitmq-http").iterdir()}


def fields(*patterns):
    return re.compile(r".*\.(" + "|".join(" ".join(patterns).split()) + ")")


# docs/http-api.md lists these.
LACKED = fields(
    # Erlang's, or those of RabbitMQ's own processes and files.
    r"""garbage_collection reductions\w* idle_since pending_raft_commands cached_segments backing_queue_status memory
    open_files storage_version internal_owner recoverable_slaves applications enabled_plugins contexts socket_opts
    context_switches\w* gc_\w+ io_\w+ mnesia_\w+ msg_store_\w+ queue_index_\w+ proc_\w+ run_queue net_ticktime
    metrics_gc_queue_length ra_open_file_metrics mem_calculation_strategy crypto_lib_version cluster_links log_files
    config_files auth_mechanisms release_series_support_status statistics_db_event_queue sample_retention_policies
    cluster_tags node_tags disk_(reads|writes)\w* (mem_used|disk_free|fd_used|sockets_used)_details listeners.tls
    messages?_\w*(ram|paged_out|persistent|dlx|high|normal|returned) (recv|send)_(cnt|pend)""",
    # What Warren does not count or keep.
    r"""incoming outgoing deliveries publishes publishers consumer_(capacity|utilisation|timeout) delivery_limit
    (exclusive|single_active)_consumer_c?tag head_message_timestamp user_who_performed_action owner_pid_details
    peer_cert_validity ssl_(hash|key_exchange) missing ports protocols""",
    # Only one of the two releases has these.
    r"policies.vhost arguments.x-queue-type")
# Only the type of these must agree.
VARYING = fields(r"""password_hash (peer_)?port ip_address connected_at rate (send|recv)_oct \w+_version product_name
    db_dir os_pid uptime processors (mem|fd|sockets)_(used|total|limit) disk_free \w+_(created|closed|declared)
    exchange_types listeners message_stats.(ack|get|get_no_ack)""")
# Programs may look for these reasons. Any other is in Warren's own words.
STOCK_REASON = re.compile(r"Not Found|Not_Authorized|Not \w+ user|User not authorised .*|vhost\w*_not_found|not_json|"
                          r"inequivalent arg .*|Pa\w+ (out of range|parameters).*|Invalid pagination .*|single node .*")


def differences(ours, theirs, field=""):
    """Yields what `ours` lacks of `theirs`. It may have more fields."""
    if field.endswith(".reason") and not STOCK_REASON.fullmatch(str(theirs)):
        theirs = ours if ours and isinstance(ours, str) else "some text"
    if VARYING.fullmatch(field) and type(ours) is type(theirs):
        return
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key, value in theirs.items():
            if key in ours:
                yield from differences(ours[key], value, f"{field}.{key}")
            elif not LACKED.fullmatch(f"{field}.{key}"):
                yield f"{field}.{key} is missing"
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for mine, other in zip(ours, theirs):
            yield from differences(mine, other, field)
    elif ours != theirs or isinstance(ours, bool) != isinstance(theirs, bool):
        # RabbitMQ's lists say null for what a plain connection lacks, and its single rows say "".
        if not (ours is None and theirs == "" and re.search(r"\.(ssl|peer_cert)_", field)):
            yield f"{field} is {ours!r}, not {theirs!r}"


def test_every_reply_agrees_with_one_of_the_releases(node):
    replies = Tour(api_of(node), node.port).run()
    assert all(recording.keys() == replies.keys() for recording in RECORDINGS.values()), "record the tour again"
    faults = {}
    for step, reply in replies.items():
        expected = {release: recording[step] for release, recording in RECORDINGS.items()
                    if recording[step]["status"] != 500}
        found = {release: sorted(set(differences(reply, theirs))) for release, theirs in expected.items()}
        if found and all(found.values()):
            faults[step] = found
    assert not faults, json.dumps(faults, indent=1, ensure_ascii=False)
