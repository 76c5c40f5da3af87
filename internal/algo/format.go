package algo

import (
	"encoding/binary"
	"errors"
)

// The stored format, which docs/storage.md describes. Version 2 adds concurrency records, whose permit entries a
// version 1 reader cannot skip.
const (
	version1        = 1
	version2        = 2
	headerSize      = 18
	recordSize      = 43
	logEntrySize    = 12
	permitEntrySize = 18

	// counterTag is the first byte of an encoded Counter, for stores with no native integer type.
	counterTag  = 'c'
	counterSize = 15
)

// ErrFormat reports a stored value that this release cannot decode.
var ErrFormat = errors.New("the stored value has the wrong type or an unknown format version")

// Encode appends the stored form of s.
func (s *State) Encode(buf []byte) []byte {
	version, denying := byte(version1), byte(0)
	for i := range s.Usages {
		if s.Usages[i].Algorithm == Concurrency {
			version = version2
		}
	}
	if s.Denying {
		denying = 1
	}
	buf = binary.BigEndian.AppendUint32(append(buf, version, denying), s.ID)
	buf = append48(buf, s.Written, s.Blocked)
	for i := range s.Usages {
		u := &s.Usages[i]
		extra := u.Extra
		if u.Algorithm.hasEntries() {
			extra = int64(len(u.Log))
		}
		buf = append48(append(buf, byte(u.Algorithm)), u.Window, u.Until, u.Locked, u.Start, u.Refilled, u.Used, extra)
		for _, e := range u.Log {
			buf = append48(buf, e.At, e.N)
			if u.Algorithm == Concurrency {
				buf = append48(buf, e.Holder)
			}
		}
	}
	for _, m := range s.Metadata {
		buf = append48(append(buf, byte(m.Kind)), m.Window, m.Until, 0, m.Values[0], m.Values[1], m.Values[2], 0)
	}
	return buf
}

// Decode replaces s with the stored value v, reusing the slices of s. The empty string decodes to the zero State.
func (s *State) Decode(v string) error {
	*s = State{Usages: s.Usages[:0], Metadata: s.Metadata[:0]}
	if v == "" {
		return nil
	}
	if len(v) < headerSize || v[0] != version1 && v[0] != version2 {
		return ErrFormat
	}
	version := v[0]
	s.Denying, s.ID = v[1] != 0, binary.BigEndian.Uint32([]byte(v[2:6]))
	s.Written, s.Blocked = uint48(v[6:]), uint48(v[12:])
	for v = v[headerSize:]; len(v) >= recordSize; {
		u := Usage{
			Algorithm: Algorithm(v[0]), Window: uint48(v[1:]), Until: uint48(v[7:]), Locked: uint48(v[13:]),
			Start: uint48(v[19:]), Refilled: uint48(v[25:]), Used: uint48(v[31:]), Extra: uint48(v[37:]),
		}
		v = v[recordSize:]
		switch kind := MetadataKind(u.Algorithm); {
		case kind >= TombstoneKind:
			s.Metadata = append(s.Metadata, MetadataRecord{kind, u.Window, u.Until, [...]int64{u.Start, u.Refilled, u.Used}})
			continue
		case u.Algorithm == Concurrency && version == version1:
			return ErrFormat
		case u.Algorithm.hasEntries():
			size, ok := u.decodeEntries(v)
			if !ok {
				return ErrFormat
			}
			v = v[size:]
		}
		s.Usages = append(s.Usages, u)
	}
	if v != "" {
		return ErrFormat
	}
	return nil
}

// decodeEntries decodes the entries that follow the record of u, whose Extra field stores the entry count. It returns
// their size in bytes; ok is false if they are truncated or do not sum to u.Used.
func (u *Usage) decodeEntries(v string) (size int, ok bool) {
	entrySize := logEntrySize
	if u.Algorithm == Concurrency {
		entrySize = permitEntrySize
	}
	if u.Extra > int64(len(v)/entrySize) {
		return 0, false
	}
	u.Log, u.Extra = make([]LogEntry, u.Extra, u.Extra+1), 0
	var sum int64
	for i := range u.Log {
		entry := v[i*entrySize:]
		u.Log[i] = LogEntry{At: uint48(entry), N: uint48(entry[6:])}
		if u.Algorithm == Concurrency {
			u.Log[i].Holder = uint48(entry[12:])
		}
		sum += u.Log[i].N
	}
	return len(u.Log) * entrySize, sum == u.Used
}

// Encode appends the form in which c is written to a user-provided store.
func (c *Counter) Encode(buf []byte) []byte {
	return append48(binary.BigEndian.AppendUint64(append(buf, counterTag), uint64(c.Count)), c.Expires)
}

// Decode replaces c with the stored value v. The empty string decodes to the zero Counter.
func (c *Counter) Decode(v string) error {
	*c = Counter{}
	if v == "" {
		return nil
	}
	if len(v) != counterSize || v[0] != counterTag || v[1] != 0 {
		return ErrFormat
	}
	c.Count, c.Expires = int64(binary.BigEndian.Uint64([]byte(v[1:9]))), uint48(v[9:])
	return nil
}

func append48(buf []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		buf = append(buf, byte(n>>40), byte(n>>32), byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
	}
	return buf
}

func uint48(v string) int64 {
	_ = v[5]
	return int64(v[0])<<40 | int64(v[1])<<32 | int64(v[2])<<24 | int64(v[3])<<16 | int64(v[4])<<8 | int64(v[5])
}
