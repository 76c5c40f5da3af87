package decode

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These limit the expansion of aliases.
const (
	maxValues = 200_000
	maxDepth  = 64
)

// parseYAML reads one document, with its aliases and merges (<<) expanded.
func parseYAML(content string) (node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(content))
	var first, second yaml.Node
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		return node{}, errEmpty
	} else if err != nil {
		return node{}, yamlSyntaxError(err)
	}
	if err := decoder.Decode(&second); err == nil {
		return node{}, fmt.Errorf("line %d: a second YAML document; the file must contain only one", second.Line)
	} else if !errors.Is(err, io.EOF) {
		return node{}, yamlSyntaxError(err)
	}
	return new(yamlConverter).convertNode(first.Content[0], 0)
}

// yamlHints adds the usual cause to errors that describe only the parser's state.
var yamlHints = strings.NewReplacer(
	"cannot start any token", "cannot start any token; indent with spaces, not tabs, and put a value that starts with `, @ or % in quotes",
	"mapping values are not allowed in this context", "unexpected colon; check the indentation, "+
		"that a plain space follows each key's colon here and above, and that a value with a colon is in quotes",
)

// yamlSyntaxError rewords the one parser error that quotes the file, as it would for "password: *secret".
func yamlSyntaxError(err error) error {
	if strings.Contains(err.Error(), "unknown anchor") {
		return errors.New("invalid YAML: an alias has no anchor; put a value that starts with * in quotes")
	}
	return errors.New("invalid YAML: " + yamlHints.Replace(strings.TrimPrefix(err.Error(), "yaml: ")))
}

var yamlKinds = map[string]kind{
	"!!null": null, "!!bool": boolean, "!!int": number, "!!float": number,
	"!!str": text, "!!timestamp": text, "!!seq": list, "!!map": object,
}

type yamlConverter struct{ valueCount int }

func (c *yamlConverter) convertNode(y *yaml.Node, depth int) (node, error) {
	n := node{kind: yamlKinds[y.ShortTag()], line: y.Line, text: y.Value}
	c.valueCount++
	switch {
	case c.valueCount > maxValues || depth > maxDepth:
		return n, n.wrapError("", errors.New("too many values, or nested too deeply"))
	case y.Kind == yaml.AliasNode:
		return c.convertNode(y.Alias, depth+1)
	case n.kind == "":
		return n, n.wrapError("", errors.New("unsupported YAML tag; put a value that starts with ! in quotes"))
	case y.Kind == yaml.MappingNode:
		return c.convertMapping(y, depth)
	case n.kind == null && n.text == "":
		n.kind = blank
	}
	for _, item := range y.Content {
		child, err := c.convertNode(item, depth+1)
		if err != nil {
			return n, err
		}
		n.children = append(n.children, child)
	}
	return n, nil
}

func (c *yamlConverter) convertMapping(y *yaml.Node, depth int) (node, error) {
	n := node{kind: object, line: y.Line}
	var bases []node
	seen := map[string]bool{}
	for pair := range slices.Chunk(y.Content, 2) {
		key := pair[0]
		child, err := c.convertNode(pair[1], depth+1)
		if err != nil {
			return n, err
		}
		child.key, child.line = key.Value, key.Line
		switch {
		case key.Kind != yaml.ScalarNode:
			return n, child.wrapError("", errors.New("a key must be plain text"))
		case child.kind == blank && y.Style&yaml.FlowStyle != 0: // The key may be the end of a password, as in {password: a,b}.
			return n, child.wrapError("", errors.New("a key has no value; put a space after a colon, and quotes around a comma"))
		case key.ShortTag() != "!!merge":
			n.children, seen[child.key] = append(n.children, child), true
		case child.kind == list:
			bases = append(bases, child.children...)
		default:
			bases = append(bases, child)
		}
	}
	for _, base := range bases {
		if base.kind != object {
			return n, base.wrapError("<<", fmt.Errorf("expected %s, got %s", object, base.kind))
		}
		inherited := slices.DeleteFunc(base.children, func(child node) bool { return seen[child.key] })
		for _, child := range inherited {
			n.children, seen[child.key] = append(n.children, child), true
		}
	}
	return n, nil
}
