// The types that the JSDoc comments in web/ name. Replies list only the fields that the UI reads.

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | undefined | ((event: never) => unknown)>;
type TagOf<Selector> = Selector extends `${infer Tag}.${string}` ? Tag : Selector;
type ElementOf<Selector> = TagOf<Selector> extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[TagOf<Selector>] : Element;
type Tone = "neutral" | "accent" | "good" | "warn" | "bad";
type Query = Record<string, string | number | boolean | undefined>;
type Values = Record<string, string>;
type Table = Record<string, unknown>;

/** Loads what it shows, for the names in the route. */
type Page = (...names: string[]) => Promise<Child>;

interface Section {
    title: string;
    target: keyof typeof import("./web/dom.js").ICONS;
    key: string;
    tag?: "policymaker" | "monitoring or policymaker" | "administrator";
    pages: Record<string, Page>;
}

interface Column<Row> {
    title: Child;
    cell: (row: Row) => Child;
    /** The field that the node sorts by. */
    sort?: string;
    numeric?: boolean;
}

/** A type of queue or exchange. */
interface Kind { hint: string; suggestions: Table }
interface Series { label: string; value?: number; samples: Sample[] }

interface JSON { rawJSON(text: string): object }

interface Paged<Row> { items: Row[]; page: number; page_size: number; page_count: number; filtered_count: number }
interface Sample { timestamp: number; sample: number }
interface Details { rate: number; samples?: Sample[] }
/** Has NAME_details beside each figure NAME. */
type Figures = object;
interface Depths extends Figures { messages?: number; messages_ready?: number; messages_unacknowledged?: number }
interface Counted { message_stats?: Figures }

interface Overview extends Counted {
    node: string;
    product_version: string;
    queue_totals: Depths;
    object_totals: Record<"queues" | "connections" | "consumers", number>;
}

interface Alarm { node: string; resource: string }
interface Member { name: string; type: string; state: string; voter: boolean; uptime: number; alarms: Alarm[] }

interface Cluster {
    cluster_name: string;
    nodes: Member[];
    alarms: Alarm[];
    majority: boolean;
    spare_failures: number;
    leader: string | null;
    problem: string | null;
}

interface Resources extends Record<"mem_used" | "mem_limit" | "disk_free" | "disk_free_limit", number> {
    name: string;
    running: boolean;
}

interface Declared extends Counted {
    vhost: string;
    name: string;
    type: string;
    durable: boolean;
    auto_delete: boolean;
    arguments: Table;
    policy?: string;
}

interface Exchange extends Declared { internal: boolean; messages_delayed?: number }

interface Queue extends Declared, Depths {
    exclusive: boolean;
    state: string;
    node: string;
    slave_nodes?: string[];
    synchronised_slave_nodes?: string[];
    messages_to_sync?: Record<string, number>;
    message_bytes?: number;
    oldest_ready_age_ms?: number;
    oldest_unacknowledged_age_ms?: number;
    consumers?: number;
    consumer_details?: Consumer[];
    operator_policy?: string;
    effective_policy_definition?: Table;
}

interface Binding extends Record<"source" | "destination" | "destination_type" | "routing_key", string> {
    vhost: string;
    properties_key: string;
    arguments: Table;
}

interface Message {
    position: string;
    state: string;
    redelivered: boolean;
    exchange: string;
    routing_key: string;
    properties: Table & { headers?: Table; timestamp?: number };
    payload: string;
    payload_bytes: number;
    payload_encoding: string;
    truncated: boolean;
}

interface Found { messages: Message[]; next: string | null; lookup: { header: string | null } | null }

interface Group extends Record<"offset" | "lag" | "unacked" | "consumers" | "first_offset" | "next_offset", number> {
    vhost: string;
    stream: string;
    name: string;
}

interface Connection extends Figures, Record<"name" | "vhost" | "user" | "node" | "state" | "protocol", string> {
    ssl: boolean;
    channels: number;
    timeout: number;
    connected_at: number;
    client_properties?: Table;
}

interface Channel extends Counted, Record<"name" | "vhost" | "user" | "state", string> {
    number: number;
    connection_details: { name: string };
    confirm: boolean;
    transactional: boolean;
    consumer_count: number;
    prefetch_count: number;
    messages_unacknowledged: number;
    messages_unconfirmed: number;
}

interface Consumer {
    consumer_tag: string;
    queue: { vhost: string; name: string };
    channel_details: { name: string; connection_name: string };
    ack_required: boolean;
    exclusive: boolean;
    active?: boolean;
    prefetch_count: number;
    arguments: Table;
}

interface Shovel extends Partial<Record<`${"src" | "dest"}_${"uri" | "queue" | "exchange"}`, string>> {
    vhost: string;
    name: string;
    state: string;
    node?: string;
    reason?: string;
    blocked_status?: string;
    forwarded?: number;
    pending?: number;
}

interface FederationLink extends Record<"vhost" | "id" | "node" | "upstream" | "queue" | "exchange", string> {
    status: string;
    type: "queue" | "exchange";
    uri?: string;
    error?: string;
    forwarded?: number;
}

interface Policy extends Record<"vhost" | "name" | "pattern" | "apply-to", string> {
    priority: number;
    definition: Table;
}

interface User { name: string; tags: string[] }
interface Vhost extends Counted, Depths { name: string; description?: string }

interface Permission extends Record<"user" | "vhost" | "write" | "read", string> {
    configure?: string;
    exchange?: string;
}
