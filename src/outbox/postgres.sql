CREATE TABLE IF NOT EXISTS redis_layers_outbox (
    id text COLLATE "C" PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY,
    label text COLLATE "C" NOT NULL,
    job bytea NOT NULL,
    added_at timestamptz NOT NULL DEFAULT now(),
    -- Why the row was set aside. With NULL it is tried again.
    error text
);
CREATE INDEX IF NOT EXISTS redis_layers_outbox_waiting ON redis_layers_outbox (label, position) WHERE error IS NULL;
