// Sql stores a login lockout in a database, so that it persists across restarts. From the repository's root:
//
//	go run ./recipes/sql
//
// Each run is one wrong password. The fourth locks the account for 30 minutes, and -unlock removes the lockout.
//
// Usage is stored in the SQLite file limits.db, or the one given by -file. To share it between machines, use
// PostgreSQL:
//
//	DATABASE_URL=postgres://app@127.0.0.1/app go run ./recipes/sql
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

var (
	file    = flag.String("file", "limits.db", "the SQLite file, used unless DATABASE_URL is set")
	account = flag.String("account", "user@example.com", "the account that signs in")
	unlock  = flag.Bool("unlock", false, "reset the account's failures and lockout")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	driver, source, newStore := "sqlite", *file, sqlstore.SQLite
	if url := os.Getenv("DATABASE_URL"); url != "" {
		driver, source, newStore = "pgx", url, sqlstore.Postgres
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := newStore(db, "rate_limits")
	if err != nil {
		return err
	}
	// A call waits for a commit, so allow for a slow disk.
	rl, err := ratelimiter.Open(ctx, "", ratelimiter.WithStore(store), ratelimiter.WithStoreTimeout(5*time.Second))
	if err != nil {
		return err
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	logins, err := rl.NewQuota("login", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Algorithm: ratelimiter.SlidingLog, Limit: 3, Window: 15 * time.Minute, Lockout: 30 * time.Minute}},
		OnStoreError: ratelimiter.StorageFailClosed,
	})
	if err != nil {
		return err
	}
	if *unlock {
		return logins.Reset(ctx, *account)
	}
	res, err := logins.Allow(ctx, *account)
	switch {
	case err != nil:
		return err
	case res.Allowed:
		fmt.Printf("wrong password; tries left: %d\n", res.Remaining)
	default:
		fmt.Printf("locked out for %v\n", res.RetryAfter.Round(time.Second))
	}
	return nil
}
