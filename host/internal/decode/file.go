package decode

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 4 << 20

var errEmpty = errors.New("the file is empty; write {} for no settings")

// ReadFile returns the content of a regular file of up to 4 MiB.
func ReadFile(path string) (string, error) {
	if strings.Contains(path, "://") { // The error does not quote the path, since a URL may contain a password.
		return "", errors.New("expected a config file's path, got a URL")
	}
	// Opening a pipe would block, and it could not be read again for a reload.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s: not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	content, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(content) > maxFileSize {
		return "", fmt.Errorf("%s: the file is over 4 MiB", path)
	}
	return string(content), nil
}

// File is a config file's name and undecoded content.
type File struct {
	Name    string
	Content string
	YAML    bool // otherwise JSON
}

func (f *File) parse(t reflect.Type) (map[string]any, error) {
	content, _, err := transform.String(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), f.Content)
	if err != nil {
		return nil, fmt.Errorf("save the file as UTF-8: %w", err)
	}
	parse := parseJSON
	if f.YAML {
		parse = parseYAML
	}
	root, err := parse(content)
	switch {
	case err != nil:
		return nil, err
	case root.kind == null || root.kind == blank:
		return nil, errEmpty
	case root.kind != object:
		return nil, root.wrapError("", newTypeError(root, t))
	default:
		return convertObject(root, t, "")
	}
}

// kind is a value's type in the file, in the form used in error messages.
type kind string

const (
	null    kind = "null"
	blank   kind = "nothing" // a YAML key with no value
	boolean kind = "a boolean"
	number  kind = "a number"
	text    kind = "a string"
	list    kind = "a list"
	object  kind = "an object"
)

// node is a JSON or YAML value. It preserves the text of numbers, and duplicate keys.
type node struct {
	kind     kind
	line     int
	key      string // within an object
	text     string
	children []node
}

// wrapError prefixes err with n's line number and, if it is not empty, the key path.
func (n node) wrapError(path string, err error) error {
	if path == "" {
		return fmt.Errorf("line %d: %w", n.line, err)
	}
	return fmt.Errorf("line %d: %s: %w", n.line, path, err)
}
