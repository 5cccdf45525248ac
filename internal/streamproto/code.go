package streamproto

import (
	"crypto/tls"
	"errors"
	"fmt"
)

// A Code is the broker's answer to a request. As an error, it is a refusal.
type Code uint16

// The codes that ackq tells apart.
const (
	codeOK           Code = 0x01
	ErrNoStream      Code = 0x02
	ErrNoReplica     Code = 0x06
	errLogin         Code = 0x08
	errLoopbackLogin Code = 0x0b
	errVhost         Code = 0x0c
	ErrAccess        Code = 0x10
	errPrecondition  Code = 0x11
)

// Error implements error.
func (c Code) Error() string {
	switch c {
	case ErrNoStream:
		return "there is no such stream; check the URL's vhost"
	case ErrNoReplica:
		return "the node has no running replica of the stream; list every node in the URL"
	case errLogin, errLoopbackLogin:
		return "the login was refused; check the user and the password"
	case errVhost:
		return "the vhost was refused; check that the user has permissions in it"
	case ErrAccess:
		return "access was refused; give the user read permission on the stream, or to publish, write permission"
	case errPrecondition:
		return "the request was refused, as a publisher is during a disk alarm; see the broker's log"
	}
	return fmt.Sprintf("refused with code %d", uint16(c))
}

// NeedsChange reports whether err will come again until someone changes a setting. Any other error may be an outage.
func NeedsChange(err error) bool {
	for _, lasting := range []error{ErrNoStream, errLogin, errLoopbackLogin, errVhost, ErrAccess, errMalformed} {
		if errors.Is(err, lasting) {
			return true
		}
	}
	return errors.As(err, new(*tls.CertificateVerificationError))
}
