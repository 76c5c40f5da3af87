package ratelimiter_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// exportedName is an exported function, type, method, field, constant or variable.
type exportedName struct {
	receiver   string // empty unless the name is a method or a field
	name       string
	hasExample bool
}

// TestDocs_MentionEveryExportedName checks that each exported name has an Example, or appears as code in a page that
// also mentions its package. A method's page must mention its receiver type too, so that Quota.Name is not satisfied
// by a page about Peer.Name.
func TestDocs_MentionEveryExportedName(t *testing.T) {
	pages := readDocsIdentifiers(t)
	for _, dir := range []string{".", "host", "valkeypeer", "store", "store/sqlstore", "store/storetest", "grpclimit", "connectlimit"} {
		pkg := parsePackageDoc(t, dir)
		names := listExportedNames(pkg)
		if len(names) == 0 {
			t.Errorf("package %s: found no exported names", pkg.Name)
		}
		for _, export := range names {
			isOnPage := func(identifiers map[string]bool) bool {
				return identifiers[export.name] &&
					(export.receiver == "" || identifiers[export.receiver]) &&
					(dir == "." || identifiers[pkg.Name])
			}
			if !export.hasExample && !slices.ContainsFunc(pages, isOnPage) {
				t.Errorf("%s.%s has no Example, and is not in README.md or docs/", pkg.Name, strings.TrimPrefix(export.receiver+"."+export.name, "."))
			}
		}
	}
}

// readDocsIdentifiers returns, for README.md and each page in docs/, the set of identifiers in its code spans and Go
// code blocks.
func readDocsIdentifiers(t *testing.T) []map[string]bool {
	t.Helper()
	codePattern := regexp.MustCompile("(?s)```(\\w*)\n.*?```|`[^`]+`")
	identifierPattern := regexp.MustCompile(`\w+`)
	var pages []map[string]bool
	for _, path := range append(assert.For(t).Must(filepath.Glob("docs/*.md")), "README.md") {
		identifiers := map[string]bool{}
		for _, match := range codePattern.FindAllStringSubmatch(string(assert.For(t).Must(os.ReadFile(path))), -1) {
			code, language := match[0], match[1]
			if strings.HasPrefix(code, "```") && language != "go" {
				continue
			}
			for _, identifier := range identifierPattern.FindAllString(code, -1) {
				identifiers[identifier] = true
			}
		}
		pages = append(pages, identifiers)
	}
	return pages
}

// parsePackageDoc returns the documentation of the package in dir, with the Examples from its test files.
func parsePackageDoc(t *testing.T, dir string) *doc.Package {
	t.Helper()
	fileSet := token.NewFileSet()
	var files []*ast.File
	for _, path := range assert.For(t).Must(filepath.Glob(filepath.Join(dir, "*.go"))) {
		files = append(files, assert.For(t).Must(parser.ParseFile(fileSet, path, nil, parser.ParseComments)))
	}
	return assert.For(t).Must(doc.NewFromFiles(fileSet, files, dir))
}

// listExportedNames returns the exported names of pkg.
func listExportedNames(pkg *doc.Package) []exportedName {
	var names []exportedName
	funcs, values := slices.Clone(pkg.Funcs), slices.Concat(pkg.Consts, pkg.Vars)
	for _, typ := range pkg.Types {
		names = append(names, exportedName{name: typ.Name, hasExample: len(typ.Examples) > 0})
		for _, member := range listMembers(typ) {
			names = append(names, exportedName{receiver: typ.Name, name: member})
		}
		funcs = slices.Concat(funcs, typ.Funcs, typ.Methods)
		values = slices.Concat(values, typ.Consts, typ.Vars)
	}
	for _, fn := range funcs {
		receiver, _, _ := strings.Cut(strings.TrimPrefix(fn.Recv, "*"), "[")
		names = append(names, exportedName{receiver: receiver, name: fn.Name, hasExample: len(fn.Examples) > 0})
	}
	for _, value := range values {
		for _, name := range value.Names {
			if token.IsExported(name) {
				names = append(names, exportedName{name: name})
			}
		}
	}
	return names
}

// listMembers returns the exported fields of a struct, or the methods of an interface. It omits fields with a json
// tag, which the docs list by their config key.
func listMembers(typ *doc.Type) []string {
	var members []string
	ast.Inspect(typ.Decl, func(node ast.Node) bool {
		field, isField := node.(*ast.Field)
		if isField && (field.Tag == nil || !strings.Contains(field.Tag.Value, "json:")) {
			for _, name := range field.Names {
				if name.IsExported() {
					members = append(members, name.Name)
				}
			}
		}
		return !isField
	})
	return members
}
