-- Only types that SQLite and PostgreSQL share. Times are milliseconds since the epoch.

CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE access_keys (
    id TEXT PRIMARY KEY,
    secret TEXT NOT NULL,
    account TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

-- What S3 clients see. The bytes are in the object store, under `blob`.
CREATE TABLE objects (
    account TEXT NOT NULL,
    bucket TEXT NOT NULL,
    name TEXT NOT NULL,
    blob TEXT NOT NULL,
    size BIGINT NOT NULL,
    etag TEXT NOT NULL,
    modified_at BIGINT NOT NULL,
    PRIMARY KEY (account, bucket, name)
);

CREATE TABLE images (
    account TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    last_version BIGINT NOT NULL,
    tags TEXT NOT NULL, -- JSON
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (account, name)
);

CREATE TABLE versions (
    account TEXT NOT NULL,
    image TEXT NOT NULL,
    version BIGINT NOT NULL,
    build TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    spec TEXT NOT NULL, -- JSON
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (account, image, version)
);

CREATE TABLE microvms (
    id TEXT PRIMARY KEY,
    account TEXT NOT NULL,
    image TEXT NOT NULL,
    version BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    endpoint TEXT NOT NULL,
    settings TEXT NOT NULL, -- JSON
    started_at BIGINT NOT NULL,
    terminated_at BIGINT
);

CREATE INDEX microvms_by_age ON microvms (account, started_at, id);
CREATE UNIQUE INDEX live_endpoints ON microvms (endpoint) WHERE terminated_at IS NULL;
