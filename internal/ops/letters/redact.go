package letters

import (
	"errors"
	"mime"

	"github.com/ackq/ackq/dlx"
)

// Redacted returns l as redact leaves it. redact may change l itself, and may be nil.
func Redacted(l *dlx.Letter, redact func(*dlx.Letter)) (*dlx.Letter, error) {
	if redact == nil {
		return l, nil
	}
	return redacted(new(encoder), l, redact)
}

// redacted gives redact the decoded body, since it could not find anything in a compressed one.
func redacted(e *encoder, l *dlx.Letter, redact func(*dlx.Letter)) (_ *dlx.Letter, err error) {
	defer func() {
		if recover() != nil { // its value may quote the letter
			err = errors.New("the Redact function panicked")
		}
	}()
	if _, err := l.DecodedBody(); err != nil {
		l.Body = []byte("The body is hidden: it cannot be decoded, and so cannot be redacted.")
	}
	decoded := *l
	body, differs := Decoded(&l.Message)
	if !differs {
		redact(l)
		return l, nil
	}
	mediaType, parameters, _ := mime.ParseMediaType(l.ContentType)
	decoded.Body = body
	declareDecoded(&decoded.Message, mediaType, parameters)
	_, before := e.encode(&decoded)
	redact(&decoded)
	if _, after := e.encode(&decoded); after == before {
		return l, nil
	}
	return &decoded, nil
}
