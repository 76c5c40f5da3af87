package sqlstore

import (
	"database/sql"
	"regexp"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// identifierPattern limits the length so that the index name, with its suffix, fits PostgreSQL's limit of 63 bytes.
var identifierPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,54}$`)

// tableName holds the quoted names of a table and of its index.
type tableName struct{ table, index string }

// validateArguments validates a constructor's arguments, and returns the quoted names. name is "table" or
// "schema.table".
func validateArguments(db *sql.DB, name string) (tableName, error) {
	if db == nil {
		return tableName{}, errcontext.Errorf("sqlstore", "db must not be nil")
	}
	parts := strings.SplitN(name, ".", 2)
	for _, part := range parts {
		if !identifierPattern.MatchString(part) {
			return tableName{}, errcontext.Errorf("sqlstore", "bad table name %q: expected 1 to 55 letters, digits and underscores, not starting with a digit", name)
		}
	}
	return tableName{
		table: `"` + strings.Join(parts, `"."`) + `"`,
		index: `"` + parts[len(parts)-1] + `_expires"`,
	}, nil
}

// expand replaces the {table} and {index} placeholders in statement.
func (n tableName) expand(statement string) string {
	return strings.NewReplacer("{table}", n.table, "{index}", n.index).Replace(statement)
}
