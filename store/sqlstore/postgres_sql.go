package sqlstore

import (
	"encoding/hex"
	"strconv"
)

const postgresSchema = `CREATE TABLE IF NOT EXISTS {table} (
    id      bytea  PRIMARY KEY,
    key     bytea  NOT NULL,
    value   bytea  NOT NULL,
    expires bigint NOT NULL,
    version bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS {index} ON {table} (expires);
`

// postgresNow is the database's time in Unix microseconds, at the time of evaluation.
const postgresNow = `(date_part('epoch', clock_timestamp()) * 1000000)::bigint`

// postgresRead returns one row for each id, with no locks.
const postgresRead = `
SELECT requested.id, stored.value, coalesce(stored.expires, 0), stored.version, ` + postgresNow + `
FROM unnest($1::bytea[]) AS requested (id)
LEFT JOIN LATERAL (SELECT value, expires, version FROM {table} WHERE id = requested.id LIMIT 1) AS stored ON true`

// postgresLock returns the same columns as postgresRead, and locks the rows. Only a row can be locked, so it inserts
// an empty row for an absent key. Every statement that waits for locks acquires them in id order, so none can
// deadlock.
//
// The server terminates the transaction, which releases the locks, if the client is idle for $3 milliseconds. That
// setting is local to the transaction, so it does not affect the application's queries on the connection.
const postgresLock = `
INSERT INTO {table} AS stored (id, key, value, expires, version)
SELECT id, ''::bytea, ''::bytea, 0, $2::bigint FROM unnest($1::bytea[]) AS requested (id)
WHERE (SELECT set_config('idle_in_transaction_session_timeout', $3::bigint::text, true)) IS NOT NULL
ORDER BY id
ON CONFLICT (id) DO UPDATE SET version = stored.version
RETURNING id, value, expires, version, ` + postgresNow

// conflictMessage explains, in the server's log, the error with which postgresSave rolls itself back.
const conflictMessage = "ratelimiter: harmless conflict, will retry"

// postgresSave writes all of the rows and returns true, or writes none.
//
// A row is replaced only by its next version. $6 is the number of rows that were absent when they were read. An
// inserted row has an xmax of 0, so the statement also detects a row that was deleted since the read. $7 is the
// deadline for the write. Plain SQL can roll back a partial write only by failing, so the statement casts
// conflictMessage to boolean; see isSaveAborted.
const postgresSave = `
WITH saved AS (
    INSERT INTO {table} AS stored (id, key, value, expires, version)
    SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bigint[], $5::bigint[]) ORDER BY 1
    ON CONFLICT (id) DO UPDATE
    SET key = excluded.key, value = excluded.value, expires = excluded.expires, version = excluded.version
    WHERE stored.version = excluded.version - 1
    RETURNING xmax = 0 AS inserted
)
SELECT CASE
    WHEN count(*) = 0 THEN false
    WHEN count(*) = cardinality($4::bigint[]) AND count(*) FILTER (WHERE inserted) = $6::bigint
        AND ` + postgresNow + ` <= $7::bigint THEN true
    ELSE ('` + conflictMessage + `: ' || count(*))::boolean
END FROM saved`

// postgresSweep is a format string with two arguments: the minimum time since a row's expiry, in microseconds, and the
// maximum number of rows to delete. It waits for no lock, and uses the index even if the table's statistics are stale.
const postgresSweep = `
SET LOCAL enable_seqscan = off;
DELETE FROM {table} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM {table} WHERE expires < (SELECT ` + postgresNow + ` - %d)
    ORDER BY expires LIMIT %d FOR UPDATE SKIP LOCKED))`

const postgresNextSweep = `SELECT min(expires) - ` + postgresNow + ` + $1::bigint FROM {table}`

const postgresPage = `
SELECT id, key, value <> '' AND expires > ` + postgresNow + ` FROM {table}
WHERE id > $1::bytea ORDER BY id LIMIT $2::bigint`

const postgresMissingPrivileges = `
SELECT current_user::text, coalesce(string_agg(name, ', '), '')
FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS name
WHERE NOT has_table_privilege($1::text, name)`

// arrayLiteral builds a PostgreSQL array literal, which is the only array form that every driver can send as a
// parameter.
type arrayLiteral struct{ elements []byte } // each is followed by a comma

func (a *arrayLiteral) addBytes(b []byte) {
	a.elements = append(hex.AppendEncode(append(a.elements, `\\x`...), b), ',')
}

func (a *arrayLiteral) addInt(n int64) {
	a.elements = append(strconv.AppendInt(a.elements, n, 10), ',')
}

// String returns the literal. It requires at least one element.
func (a *arrayLiteral) String() string {
	return "{" + string(a.elements[:len(a.elements)-1]) + "}"
}
