package valkeystore

import (
	"cmp"
	"crypto/fips140"
	"crypto/sha1"
	"embed"
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

//go:embed lua
var luaFiles embed.FS

// script is a Lua script with its argument encoder and reply decoder. Scripts have no shebang: Redis 6.2 cannot parse
// one, and a server that is out of memory rejects such a script even if it would only read.
type script struct {
	source, sha string
	// encode appends the script-specific part of an item's argument. txSize is the number of items in the transaction
	// that it begins, or 0.
	encode func(buf []byte, r *scriptCall, item *batcher.Item, txSize int) []byte
	// decode fills in the replies of a script call's items.
	decode func(x *batchRequest, r *scriptCall, reply valkey.ValkeyMessage)
}

// load concatenates the files into one script.
func (s *script) load(files ...string) *script {
	for _, name := range files {
		part, _ := luaFiles.ReadFile("lua/" + name) // embedded
		s.source += string(part)
	}
	s.source = inlineConstants(s.source)
	// SHA-1 is only the server's identifier of a script, and has no security role.
	fips140.WithoutEnforcement(func() {
		sum := sha1.Sum([]byte(s.source))
		s.sha = hex.EncodeToString(sum[:])
	})
	return s
}

var (
	constantsLine = regexp.MustCompile(`(?m)^local ([A-Z_]+(?:, [A-Z_]+)*) = ([0-9'-].*?)(?: --.*)?$`)
	upperName     = regexp.MustCompile(`\b[A-Z_]{2,}\b`)
)

// inlineConstants replaces each use of a "local NAME = literal" with the literal. The server's Lua has no constants:
// on every execution each function would capture the names that it uses, which costs about a tenth of an unbatched
// call.
func inlineConstants(source string) string {
	values := map[string]string{}
	for _, line := range constantsLine.FindAllStringSubmatch(source, -1) {
		literals := strings.Split(line[2], ", ")
		for i, name := range strings.Split(line[1], ", ") {
			values[name] = "(" + literals[i] + ")"
		}
	}
	source = constantsLine.ReplaceAllString(source, "")
	return upperName.ReplaceAllStringFunc(source, func(name string) string { return cmp.Or(values[name], name) })
}

// scriptCall is one EVALSHA or EVAL.
type scriptCall struct {
	script     *script
	groups     []*batcher.MergedCalls
	withSource bool
	newID      uint32
	// expectedTime is the estimated server time of the execution, which selects the calendar periods to send.
	expectedTime int64
}

func (sc *scriptCall) keyCount() (n int) {
	for _, g := range sc.groups {
		n += len(g.First.Items)
	}
	return n
}

func (sc *scriptCall) fail(err error, inDoubt bool) {
	for _, g := range sc.groups {
		g.Fail(err, inDoubt)
	}
}

// canShareArg reports whether two groups differ only in their key.
func canShareArg(a, b *batcher.MergedCalls) bool {
	return a.Count == b.Count && !a.IsTransaction() && !b.IsTransaction() && firstItem(a).Op.Equal(&firstItem(b).Op)
}

// groupEqualOps makes groups that can share an argument adjacent, for the first few distinct operations. Beyond those,
// comparing would cost more than it saves.
func groupEqualOps(groups []*batcher.MergedCalls) []*batcher.MergedCalls {
	const kinds = 8
	rest := groups
	for range kinds {
		if len(rest) < 3 {
			break
		}
		sorted := 1
		for i := 1; i < len(rest); i++ {
			if canShareArg(rest[0], rest[i]) {
				rest[sorted], rest[i] = rest[i], rest[sorted]
				sorted++
			}
		}
		rest = rest[sorted:]
	}
	return groups
}

// buildCommand returns the command of a script call, valid until the next use of x. Each item has a key, and each
// sequence of groups with equal operations has one argument.
func (req *batchRequest) buildCommand(r *scriptCall) []string {
	verb, script := "EVALSHA", r.script.sha
	if r.withSource {
		verb, script = "EVAL", r.script.source
	}
	if r.script == quotaScript && r.expectedTime == 0 {
		r.newID, r.expectedTime = rand.Uint32(), time.Now().UnixMilli()+req.store.clockAhead.Load()
	}

	command := append(req.command[:0], verb, script, strconv.Itoa(r.keyCount()))
	for _, g := range r.groups {
		for i := range g.First.Items {
			command = append(command, g.First.Items[i].Key)
		}
	}
	for rest := r.groups; len(rest) > 0; {
		g, keyCount := rest[0], 1
		for keyCount < len(rest) && canShareArg(g, rest[keyCount]) {
			keyCount++
		}
		for i := range g.First.Items {
			txSize := 0
			if i == 0 && g.IsTransaction() {
				txSize = len(g.First.Items)
			}
			item := &g.First.Items[i]
			arg := binary.BigEndian.AppendUint16(make([]byte, 0, 80), uint16(keyCount))
			arg = append(binary.BigEndian.AppendUint16(arg, uint16(g.Count)), byte(item.Op.Kind))
			command = append(command, valkey.BinaryString(r.script.encode(arg, r, item, txSize)))
		}
		rest = rest[keyCount:]
	}
	if r.usesCounterFastPath() {
		command = append(command, strconv.FormatInt(counterTTL(&firstItem(r.groups[0]).Op), 10))
	}
	req.command = command
	return command
}

func appendNumbers(buf []byte, numbers ...int64) []byte {
	buf = slices.Grow(buf, 8*len(numbers))
	for _, n := range numbers {
		buf = binary.BigEndian.AppendUint64(buf, math.Float64bits(float64(n)))
	}
	return buf
}

func boolByte(on bool) byte {
	if on {
		return 1
	}
	return 0
}

// stringOf returns the string in a reply, or "" for any other type.
func stringOf(m *valkey.ValkeyMessage) (s string) {
	if m.IsString() {
		s, _ = m.ToString()
	}
	return s
}

// integerOf returns the integer in a reply, or 0 for any other type.
func integerOf(m *valkey.ValkeyMessage) (n int64) {
	if m.IsInt64() {
		n, _ = m.ToInt64()
	}
	return n
}
