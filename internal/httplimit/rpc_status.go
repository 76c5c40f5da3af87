package httplimit

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// rpcCodes is indexed by gRPC code, and holds Connect's name and HTTP status for each.
var rpcCodes = [...]struct {
	name   string
	status int
}{
	{"", 200}, {"canceled", 499}, {"unknown", 500}, {"invalid_argument", 400}, {"deadline_exceeded", 504},
	{"not_found", 404}, {"already_exists", 409}, {"permission_denied", 403}, {"resource_exhausted", 429},
	{"failed_precondition", 400}, {"aborted", 409}, {"out_of_range", 400}, {"unimplemented", 501},
	{"internal", 500}, {"unavailable", 503}, {"data_loss", 500}, {"unauthenticated", 401},
}

// A body is a sequence of frames, each with 1 byte of flags, a 4-byte length and the payload.
const (
	frameHeaderSize    = 5
	flagCompressed     = 0x01
	flagConnectEnd     = 0x02
	flagGRPCWebTrailer = 0x80
	// maxFinalFrameSize limits the final frame's payload, the only one that is buffered. If it is exceeded, the status
	// is unknown.
	maxFinalFrameSize = 64 << 10
)

// rpcStatusParser incrementally parses a response body for the RPC code, and maps that to an HTTP status. Throughout
// this file, status 0 means unknown.
type rpcStatusParser struct {
	parsing   bool // the code is in the body, and parsing has neither finished nor failed
	finalFlag byte // the flag of the frame that contains the code
	isBase64  bool

	quantum     []byte // an incomplete group of 4 base64 characters
	frameHeader []byte // the header of the current frame
	unreadBytes int64  // payload bytes of the current frame that are not yet parsed
	payload     []byte // buffered only for the final frame
}

// newRPCStatusParser returns a parser for a 200 response with headers h, or nil if the HTTP status is the final
// result.
func newRPCStatusParser(h http.Header) *rpcStatusParser {
	switch contentType := strings.ToLower(h.Get("Content-Type")); {
	case strings.HasPrefix(contentType, "application/grpc-web"):
		return &rpcStatusParser{parsing: true, finalFlag: flagGRPCWebTrailer, isBase64: strings.HasPrefix(contentType, "application/grpc-web-text")}
	case strings.HasPrefix(contentType, "application/connect+"):
		return &rpcStatusParser{parsing: true, finalFlag: flagConnectEnd}
	case strings.HasPrefix(contentType, "application/grpc"), h.Get("Grpc-Status") != "":
		return &rpcStatusParser{} // the code is in the headers or the trailers
	}
	return nil
}

// parse consumes the next chunk of the body, which may end at any offset. It returns the status when the final frame
// is complete, and 0 otherwise.
func (p *rpcStatusParser) parse(body []byte) (status int) {
	if !p.isBase64 {
		return p.parseFrames(body)
	}
	// Servers pad each chunk that they encode, so the text is decoded in groups of 4 characters.
	for _, c := range body {
		if c != '\r' && c != '\n' {
			p.quantum = append(p.quantum, c)
		}
		if len(p.quantum) < 4 {
			continue
		}
		var decoded [3]byte
		n, err := base64.StdEncoding.Decode(decoded[:], p.quantum)
		if err != nil {
			p.parsing = false
		}
		p.quantum = p.quantum[:0]
		status = p.parseFrames(decoded[:n])
		if status != 0 {
			break
		}
	}
	return status
}

func (p *rpcStatusParser) parseFrames(body []byte) (status int) {
	for len(body) > 0 && p.parsing {
		if len(p.frameHeader) < frameHeaderSize {
			p.frameHeader, body = append(p.frameHeader, body[0]), body[1:]
			if len(p.frameHeader) < frameHeaderSize {
				continue
			}
			p.unreadBytes = int64(binary.BigEndian.Uint32(p.frameHeader[1:]))
		}
		n := min(p.unreadBytes, int64(len(body)))
		isFinal := p.frameHeader[0]&p.finalFlag != 0
		if isFinal && p.unreadBytes > maxFinalFrameSize {
			p.parsing = false
			break
		}
		if isFinal {
			p.payload = append(p.payload, body[:n]...)
		}
		p.unreadBytes, body = p.unreadBytes-n, body[n:]
		switch {
		case p.unreadBytes == 0 && isFinal:
			status = p.parseFinalFrame()
			p.parsing = false
		case p.unreadBytes == 0:
			p.frameHeader = p.frameHeader[:0]
		}
	}
	return status
}

func (p *rpcStatusParser) parseFinalFrame() int {
	payload := p.payload
	if p.frameHeader[0]&flagCompressed != 0 {
		payload = decompressGzip(payload)
	}
	if p.finalFlag == flagConnectEnd {
		return parseConnectEndStream(payload)
	}
	trailers := http.Header{}
	for line := range strings.Lines(string(payload)) {
		name, value, _ := strings.Cut(line, ":")
		trailers.Add(name, value)
	}
	return parseGRPCStatus(trailers)
}

// decompressGzip returns nil if compressed is not valid gzip, or expands to more than maxFinalFrameSize.
func decompressGzip(compressed []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil
	}
	decompressed, err := io.ReadAll(io.LimitReader(reader, maxFinalFrameSize+1))
	if err != nil || len(decompressed) > maxFinalFrameSize {
		return nil
	}
	return decompressed
}

func parseConnectEndStream(payload []byte) int {
	var end struct{ Error *struct{ Code string } }
	if err := json.Unmarshal(payload, &end); err != nil {
		return 0
	}
	if end.Error == nil {
		return http.StatusOK
	}
	for _, code := range rpcCodes[1:] {
		if code.name == end.Error.Code {
			return code.status
		}
	}
	return http.StatusInternalServerError
}

// parseGRPCStatus maps grpc-status to an HTTP status. h is a handler's header map, which also contains its trailers.
func parseGRPCStatus(h http.Header) int {
	for name, values := range h {
		if len(values) == 0 || !strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), "grpc-status") {
			continue
		}
		code, err := strconv.Atoi(strings.TrimSpace(values[0]))
		if err != nil || code < 0 || code >= len(rpcCodes) {
			return http.StatusInternalServerError // clients treat an invalid code as UNKNOWN
		}
		return rpcCodes[code].status
	}
	return 0
}
