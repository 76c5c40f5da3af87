package decode

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/tailscale/hujson"
)

// maxBrackets bounds the parser's recursion, which has no limit of its own.
const maxBrackets = 100_000

// parseJSON reads JSON that may have comments and trailing commas.
func parseJSON(content string) (node, error) {
	if strings.Count(content, "[")+strings.Count(content, "{") > maxBrackets {
		return node{}, fmt.Errorf("the file has over %d lists and objects", maxBrackets)
	}
	value, err := hujson.Parse([]byte(content + "\n")) // A comment on the last line needs a terminating newline.
	if err != nil {
		if hujson.Extra(content + "\n").IsValid() {
			return node{}, errEmpty
		}
		return node{}, jsonSyntaxError(err)
	}
	converter := jsonConverter{content: content, line: 1}
	return converter.convertNode(value), nil
}

var (
	jsonPosition = regexp.MustCompile(`^hujson: (line \d+)`)
	jsonContext  = regexp.MustCompile(`^hujson: line \d+, column \d+: invalid character '.+?' ((?:after|at|before) .*)$`)
)

// jsonSyntaxError keeps the line number and the cause, and drops the file content that the parser quotes.
func jsonSyntaxError(err error) error {
	cause := `invalid value; a string needs "double quotes", one line, and \\ for a backslash`
	if m := jsonContext.FindStringSubmatch(err.Error()); m != nil {
		cause = "unexpected character " + m[1]
		if m[1] == "at start of value" {
			cause += `; keys and strings need straight "double quotes", a comment starts with //, and nothing surrounds the outer { }`
		}
	} else if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("invalid JSON: the file ends with an unclosed bracket, quote or comment")
	}
	if m := jsonPosition.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("%s: invalid JSON: %s", m[1], cause)
	}
	return errors.New("invalid JSON: " + cause)
}

// jsonConverter converts hujson values to nodes. It visits them in file order, and so counts lines incrementally.
type jsonConverter struct {
	content      string
	offset, line int
}

func (c *jsonConverter) convertNode(v hujson.Value) node {
	c.line += strings.Count(c.content[c.offset:v.StartOffset], "\n")
	c.offset = v.StartOffset
	n := node{line: c.line}
	switch v := v.Value.(type) {
	case *hujson.Object:
		n.kind = object
		for _, member := range v.Members {
			name, child := c.convertNode(member.Name), c.convertNode(member.Value)
			child.key, child.line = name.text, name.line
			n.children = append(n.children, child)
		}
	case *hujson.Array:
		n.kind = list
		for _, element := range v.Elements {
			n.children = append(n.children, c.convertNode(element))
		}
	case hujson.Literal:
		n.kind, n.text = jsonKinds[v.Kind()], v.String()
	}
	return n
}

var jsonKinds = map[hujson.Kind]kind{'n': null, 't': boolean, 'f': boolean, '0': number, '"': text}
