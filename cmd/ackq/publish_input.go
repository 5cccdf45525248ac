package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

// The values of --split.
const (
	byLines = "lines"
	byJSON  = "json"
	byNone  = "none"
)

// chooseSplitter checks the flags that describe the input, and fills in their defaults.
func (p *publishRun) chooseSplitter() error {
	switch {
	case p.fromExport && p.split != "":
		return usagef("--from-export reads JSON in any layout; leave out --split")
	case p.fromExport:
		p.splitter = asText(splitJSON)
	case p.split == byJSON:
		p.splitter, p.contentType = asText(splitJSON), cmp.Or(p.contentType, "application/json")
	case p.split == byNone:
		p.splitter = splitNone
	case p.split == byLines || p.split == "":
		p.splitter = asText(splitLines)
	default:
		return usagef("--split is %q; use %s, %s or %s", p.split, byLines, byJSON, byNone)
	}
	if p.id != "" {
		p.splitter = onlyOne(p.splitter)
	}
	return nil
}

// onlyOne refuses input with a second message before it yields the first. A consumer
// with an inbox would drop all but one of the messages that share an ID.
func onlyOne(split splitter) splitter {
	return func(r io.Reader, limit int) iter.Seq[item] {
		return func(yield func(item) bool) {
			var first *item
			for it := range split(r, limit) {
				if it.err == nil && first == nil {
					it.text = bytes.Clone(it.text)
					first = &it
					continue
				} else if it.err == nil {
					it.err = errors.New("--id is for one message, and this is a second; leave it out, or pass --split none")
				}
				yield(it)
				return
			}
			if first != nil {
				yield(*first)
			}
		}
	}
}

// checkFile reads a regular file once beforehand, and returns the first item that is wrong, if any.
func (p *publishRun) checkFile(ctx context.Context) item {
	f, ok := p.stdin.(*os.File)
	if !ok || p.split == byNone { // a single message is checked before it is sent anyway
		return item{}
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return item{}
	}
	start, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return item{}
	}
	for it := range p.splitter(f, int(p.maxBytes)) {
		if it.err = cmp.Or(it.err, ctx.Err()); it.err == nil {
			_, it.err = p.letter(it.text)
		}
		if it.err != nil {
			return it
		}
	}
	_, err = f.Seek(start, io.SeekStart)
	return item{line: 1, err: err}
}

// letter returns the message for one item, and for an export its routing key.
func (p *publishRun) letter(text []byte) (l dlx.Letter, err error) {
	if p.fromExport {
		// Its body is not checked: it may be a dead letter because it is not JSON.
		if l, err = readExported(text); l.Unreadable {
			err = errPartialExport
		}
		// The broker would refuse another user's ID, and an old TTL would expire it again.
		l.UserID, l.TTL, l.ContentType = "", 0, cmp.Or(p.contentType, l.ContentType)
	} else {
		l.Body, l.ContentType = text, p.contentType
		err = p.checkJSON(l.Message)
	}
	l.ID, l.Type, l.CorrelationID = cmp.Or(p.id, l.ID), cmp.Or(p.messageType, l.Type), cmp.Or(p.correlationID, l.CorrelationID)
	if l.Headers == nil {
		l.Headers = p.headers
	} else {
		maps.Copy(l.Headers, p.headers)
	}
	return l, err
}

func readExported(text []byte) (l dlx.Letter, _ error) {
	if err := l.UnmarshalJSON(text); err != nil {
		return l, fmt.Errorf("%w; --from-export takes only what 'dlq export' wrote", err)
	}
	return l, nil
}

// checkJSON refuses a body that is not the JSON which its content type promises.
func (p *publishRun) checkJSON(m envelope.Message) error {
	media, _, _ := strings.Cut(strings.ToLower(m.ContentType), ";")
	if media = strings.TrimSpace(media); !strings.HasSuffix(media, "/json") && !strings.HasSuffix(media, "+json") {
		return nil
	}
	if utf8.Valid(m.Body) && json.Valid(m.Body) {
		return nil
	}
	body, err := m.DecodedBody()
	if err == nil {
		err = envelope.UnmarshalJSON(body, new(json.RawMessage))
	}
	switch {
	case err == nil:
		return nil
	case p.split == byJSON || p.split == byNone || !utf8.Valid(m.Body):
		return fmt.Errorf("it is not JSON, as its content type says: %w", err)
	}
	return fmt.Errorf("it is not JSON, as its content type says: %w; for JSON that spans lines, pass --split json or --split none", err)
}

// warnOfPrettyJSON warns if the first line only opens a JSON value.
func (p *publishRun) warnOfPrettyJSON(first []byte) {
	if text := bytes.TrimSpace(first); p.split == "" && (string(text) == "[" || string(text) == "{") {
		p.errOut.printf("each line becomes a message, also %q; for JSON that spans lines, pass --split json or --split none", text)
	}
}
