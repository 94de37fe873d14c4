CREATE KEYSPACE shop WITH replication = {'class': 'SimpleStrategy', 'replication_factor': '1'}  AND durable_writes = true;

CREATE TYPE shop.address (
    street text,
    "ZIP" int
);

/* A comment; with a CREATE TABLE in it. */
CREATE TABLE shop.orders (
    region text,
    "Customer" uuid,
    placed timestamp,
    id timeuuid, -- assigned by the shop
    tier int static,
    card text MASKED WITH system.mask_inner(1, null),
    ship_to address,
    lines map<text, frozen<list<frozen<tuple<int, decimal>>>>>,
    PRIMARY KEY ((region, "Customer"), placed, id)
) WITH CLUSTERING ORDER BY (placed DESC, id ASC)
    AND additional_write_policy = '99p'
    AND bloom_filter_fp_chance = 0.001
    AND caching = {'keys': 'ALL', 'rows_per_partition': 'NONE'}
    AND cdc = true
    AND comment = 'It''s; AND more'
    AND compression = {'chunk_length_in_kb': '16', 'class': 'org.apache.cassandra.io.compress.LZ4Compressor'}
    AND default_time_to_live = 86400
    AND extensions = {}
    AND min_index_interval = 64
    AND speculative_retry = '99p';

CREATE INDEX orders_card ON shop.orders (card);

CREATE TABLE shop.visits (
    page text PRIMARY KEY,
    hits counter
);
