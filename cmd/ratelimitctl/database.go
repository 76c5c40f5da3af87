package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

const defaultTable = "rate_limits"

var (
	postgresScheme = regexp.MustCompile(`(?i)^\s*postgres(ql)?://`)
	sqliteScheme   = regexp.MustCompile(`(?i)^\s*sqlite3?:(//)?`)

	errNoTable = errors.New("the database has no table")
)

// database is the app's SQL store.
type database struct {
	pool  *sql.DB
	store *sqlstore.Store
	table string
	// postgres is nil for SQLite.
	postgres *pgx.ConnConfig
	// description identifies the database in messages. It contains no password.
	description string
}

func (s storeConfig) isSQL() bool {
	return postgresScheme.MatchString(s.url) || sqliteScheme.MatchString(s.url)
}

// newDatabase returns the SQL store that s specifies, without connecting.
func (s storeConfig) newDatabase() (*database, error) {
	if s.valkeyPrefix != "" || s.valkeyConfigFile != "" {
		return nil, usageError("--valkey-prefix and --valkey-config do not apply to an SQL store")
	}
	d := &database{table: cmp.Or(s.table, defaultTable)}
	open, newStore := d.openSQLite, sqlstore.SQLite
	if postgresScheme.MatchString(s.url) {
		open, newStore = d.openPostgres, sqlstore.Postgres
	}
	err := open(strings.TrimSpace(s.url))
	if err != nil {
		return nil, err
	}
	d.store, err = newStore(d.pool, d.table)
	if err != nil {
		d.close()
		return nil, exitError{exitUsage, err}
	}
	return d, nil
}

func (d *database) openSQLite(rawURL string) error {
	// The query string holds the app's pragmas, which this command does not need.
	rawPath, _, _ := strings.Cut(strings.TrimPrefix(sqliteScheme.ReplaceAllString(rawURL, ""), "file:"), "?")
	path, err := filepath.Abs(rawPath)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return fmt.Errorf("cannot open the SQLite file: %w; specify the path of the app's file, as in sqlite:/var/lib/app/limits.db", err)
	case info.IsDir():
		return fmt.Errorf("%q is a directory, expected an SQLite file", path)
	}
	// With mode=rw, SQLite never creates the file.
	source := url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: "mode=rw&_pragma=busy_timeout(2000)"}
	d.description = fmt.Sprintf("the SQLite file %q", path)
	d.pool, err = sql.Open("sqlite", source.String())
	return err
}

var (
	// unescapedAtPattern matches the @ that ends a password containing an unescaped /, ?, # or @. After the
	// credentials, an @ is valid only in the value of a query parameter.
	unescapedAtPattern = regexp.MustCompile(`^[^?]*[/#@][^?]*@|^[^/]*\?[^/]*@|\?[^=]*@`)
	// credentialsPattern matches the user and password before the host, and the passwords in the query string.
	credentialsPattern = regexp.MustCompile(`^[^/]*@|(?i:password)=[^&]*`)

	errMalformedPassword = errors.New("the PostgreSQL URL is malformed: percent-encode special characters in the password, as p%40ss for p@ss")
)

func (d *database) openPostgres(rawURL string) error {
	const scheme = "postgres://"
	afterScheme := postgresScheme.ReplaceAllString(rawURL, "")
	// pgx would parse part of such a password as the host or database name, and messages would then expose it.
	if unescapedAtPattern.MatchString(afterScheme) {
		return errMalformedPassword
	}
	cfg, err := pgx.ParseConfig(scheme + afterScheme)
	if err != nil {
		// The error quotes the URL, so parse the URL again without its credentials and return that error.
		_, err = pgx.ParseConfig(scheme + credentialsPattern.ReplaceAllStringFunc(afterScheme, removeCredential))
		return cmp.Or(err, errMalformedPassword)
	}
	cfg.DefaultQueryExecMode = pgx.QueryExecModeExec // compatible with every connection pooler
	d.postgres, d.pool = cfg, stdlib.OpenDB(*cfg)
	d.description = fmt.Sprintf("the PostgreSQL database %q on %s, port %d", cmp.Or(cfg.Database, cfg.User), cfg.Host, cfg.Port)
	return nil
}

// removeCredential returns the replacement for a match of credentialsPattern.
func removeCredential(match string) string {
	if strings.HasPrefix(strings.ToLower(match), "password=") {
		return "password="
	}
	return ""
}

func (d *database) close() { _ = d.pool.Close() }

func (d *database) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := d.pool.PingContext(ctx); err != nil {
		return exitError{exitStore, fmt.Errorf("cannot connect to %s: %w", d.description, err)}
	}
	return nil
}

// checkTable verifies that the table exists and has a limiter's columns. sqlstore would create a table of any name.
func (d *database) checkTable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	name := pgx.Identifier(strings.Split(d.table, ".")).Sanitize()
	_, err := d.pool.ExecContext(ctx, "SELECT id, key, value, expires FROM "+name+" LIMIT 0")
	switch {
	case err == nil:
		return nil
	case isSQLError(err, "42P01", "no such table"):
		return fmt.Errorf("%w %q: check the URL, and set --table to the name that the app passes to sqlstore", errNoTable, d.table)
	case isSQLError(err, "42703", "no such column"):
		return fmt.Errorf("the table %q does not have a limiter's columns: set --table to the name that the app passes to sqlstore", d.table)
	case isSQLError(err, "42501", "access permission denied"):
		err = fmt.Errorf("%w; the role needs SELECT, INSERT, UPDATE and DELETE on it", err)
	}
	return exitError{exitStore, fmt.Errorf("cannot read the table %q in %s: %w", d.table, d.description, err)}
}

// isSQLError reports whether err is a PostgreSQL error with SQLSTATE postgresCode, or another error that contains
// sqliteText.
func isSQLError(err error, postgresCode, sqliteText string) bool {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code == postgresCode
	}
	return strings.Contains(err.Error(), sqliteText)
}
