package sqlstore_test

import (
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

// The application imports the driver, github.com/jackc/pgx/v5/stdlib, and passes the store to ratelimiter.WithStore.
func ExamplePostgres() {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	sqlStore, err := sqlstore.Postgres(db, "rate_limits")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(sqlStore.Schema())
}

// The application imports the driver, modernc.org/sqlite, and passes the store to ratelimiter.WithStore.
func ExampleSQLite() {
	db, err := sql.Open("sqlite", "limits.db")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	sqlStore, err := sqlstore.SQLite(db, "rate_limits")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(sqlStore.Schema())
}
