CREATE TABLE IF NOT EXISTS quote.prices (
    id timeuuid,
    date timestamp,
    settled timestamp,
    open decimal,
    volume bigint,
    note text,
    lucene text,
    PRIMARY KEY (id, date)
);
