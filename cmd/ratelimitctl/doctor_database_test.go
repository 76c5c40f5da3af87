package main

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

func TestDoctor_Postgres(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	db := openDB(t, "pgx", server.URL())
	assert.For(t).Must(db.Exec(assert.For(t).Must(sqlstore.Postgres(db, defaultTable)).Schema() + "CREATE ROLE app LOGIN"))
	url := server.URLFor("app")
	runDoctorCommand(t, exitStore, url).assertContains("FAIL  table", "needs SELECT")
	assert.For(t).Must(db.Exec("GRANT SELECT, INSERT, UPDATE ON rate_limits TO app"))
	runDoctorCommand(t, exitStore, url).assertContains("FAIL  table", "GRANT DELETE")
	assert.For(t).Must(db.Exec("GRANT DELETE ON rate_limits TO app"))
	runDoctorCommand(t, 0, url).assertContains("note  TLS         off", "ok    table", "ok    round trip", "ok    clock")
	runDoctorWithClockSkew(t, url, time.Hour).assertContains("WARN  clock", "behind")
	runDoctorCommand(t, exitStore, "postgres://app@"+server.Addr()+"/postgres?sslmode=require").assertContains("FAIL  connection", "change sslmode")
	assert.For(t).Must(db.Exec("ALTER ROLE app SET default_transaction_read_only = on"))
	runDoctorCommand(t, exitStore, url).assertContains("FAIL  table", "use the primary's address")
}

func TestDoctor_PostgresTLS(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	db := openDB(t, "pgx", server.URL())
	var dir string
	assert.ErrorIs(t, db.QueryRow("SHOW data_directory").Scan(&dir), nil)
	owner := assert.For(t).Must(os.Stat(dir)).Sys().(*syscall.Stat_t)

	// Reuse httptest's certificate, which is valid for 127.0.0.1.
	certificateSource := httptest.NewTLSServer(nil)
	defer certificateSource.Close()
	for name, block := range map[string]*pem.Block{
		"server.crt": {Type: "CERTIFICATE", Bytes: certificateSource.Certificate().Raw},
		"server.key": {Type: "PRIVATE KEY", Bytes: assert.For(t).Must(x509.MarshalPKCS8PrivateKey(certificateSource.TLS.Certificates[0].PrivateKey))},
	} {
		path := filepath.Join(dir, name)
		assert.ErrorIs(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600), nil)
		assert.ErrorIs(t, os.Chown(path, int(owner.Uid), int(owner.Gid)), nil)
	}
	assert.For(t).Must(db.Exec(assert.For(t).Must(sqlstore.Postgres(db, defaultTable)).Schema()))
	assert.For(t).Must(db.Exec("ALTER SYSTEM SET ssl = on"))
	server.Restart()

	url := "postgres://postgres@" + server.Addr() + "/postgres?sslmode="
	runDoctorCommand(t, 0, url+"verify-full&sslrootcert="+filepath.Join(dir, "server.crt")).assertContains("ok    TLS")
	runDoctorCommand(t, exitWarnings, url+"require").assertContains("WARN  TLS", "sslmode=verify-full")
	runDoctorCommand(t, exitStore, url+"verify-full").assertContains("FAIL  connection", "sslrootcert")
}
