package main

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ratelimiter/ratelimiter/internal/recordstore"
	"github.com/ratelimiter/ratelimiter/store"
)

// checkDatabase runs the checks of an SQL store. It reports failed checks, and returns an error only if s is invalid.
func (d *diagnostics) checkDatabase(ctx context.Context, s storeConfig) error {
	db, err := s.newDatabase()
	if err != nil {
		return err
	}
	defer db.close()
	if err := db.connect(ctx); err != nil {
		d.reportError("connection", err)
		return nil
	}
	d.report(severityOK, "connection", "%s", db.description)
	if db.postgres != nil {
		d.checkPostgresTLS(ctx, db)
	}

	switch err := db.checkTable(ctx); {
	case errors.Is(err, errNoTable):
		d.report(severityWarning, "table", "%v; if the app has never run, it will create the table; writes cannot be checked until then", err)
		return nil
	case err != nil:
		d.reportError("table", err)
		return nil
	}

	records := recordstore.New(recordstore.Options{
		Store: db.store, ProbeKey: func(suffix string) string { return probeKey(keyPrefix(d.app), suffix) },
	})
	write := func() error {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		return records.HealthCheck(ctx)
	}
	latency, err := measureMedianLatency(write)
	if err != nil {
		d.reportError("table", err)
		return nil
	}
	d.report(severityOK, "table", "%q can be read and written", db.table)
	d.reportRoundTrip(latency)
	if db.postgres != nil {
		d.checkPostgresClock(ctx, db)
	}
	return nil
}

func (d *diagnostics) checkPostgresTLS(ctx context.Context, db *database) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		d.reportError("TLS", err)
		return
	}
	defer func() { _ = conn.Close() }()
	var encrypted bool
	_ = conn.Raw(func(driverConn any) error { // Raw returns only the callback's error
		_, encrypted = driverConn.(*stdlib.Conn).Conn().PgConn().Conn().(*tls.Conn)
		return nil
	})
	switch cfg := db.postgres.TLSConfig; {
	case !encrypted:
		d.report(severityNote, "TLS", "off, so keys are sent unencrypted; sslmode=verify-full requires TLS")
	case cfg == nil || cfg.InsecureSkipVerify && cfg.VerifyPeerCertificate == nil:
		d.report(severityWarning, "TLS", "on, but any certificate is accepted, so an on-path attacker can impersonate the server; set sslmode=verify-full")
	default:
		d.report(severityOK, "TLS", "on, and the server's certificate is verified")
	}
}

func (d *diagnostics) checkPostgresClock(ctx context.Context, db *database) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	skew, err := d.measureClockSkew(func() (storeTime time.Time, err error) {
		err = db.store.Update(ctx, nil, func(now time.Time, _ [][]byte) []store.Record {
			storeTime = now
			return nil
		})
		return storeTime, err
	})
	if err != nil {
		d.reportError("clock", err)
		return
	}
	d.reportClockSkew(skew)
}
