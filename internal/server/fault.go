package server

import "fmt"

// Reply codes.
const (
	noRoute            = 312
	accessRefused      = 403
	notFound           = 404
	resourceLocked     = 405
	preconditionFailed = 406
	frameError         = 501
	commandInvalid     = 503
	channelError       = 504
	unexpectedFrame    = 505
	notAllowed         = 530
	notImplemented     = 540
	internalError      = 541
)

var codeNames = map[uint16]string{
	accessRefused: "ACCESS_REFUSED", notFound: "NOT_FOUND", resourceLocked: "RESOURCE_LOCKED",
	preconditionFailed: "PRECONDITION_FAILED", frameError: "FRAME_ERROR", commandInvalid: "COMMAND_INVALID",
	channelError: "CHANNEL_ERROR", unexpectedFrame: "UNEXPECTED_FRAME", notAllowed: "NOT_ALLOWED", notImplemented: "NOT_IMPLEMENTED",
	internalError: "INTERNAL_ERROR",
}

// A fault closes the channel that caused it or, from code 500, the connection.
// Its text is RabbitMQ's, which clients read.
type fault struct {
	code uint16
	text string
}

func faultf(code uint16, format string, args ...any) *fault {
	return &fault{code, codeNames[code] + " - " + fmt.Sprintf(format, args...)}
}

// unsupported is the fault for what RabbitMQ does and this broker does not.
func unsupported(what string) *fault {
	return faultf(notImplemented, "the embedded broker does not implement %s; test this on RabbitMQ", what)
}

// crashed is the fault for input that RabbitMQ's channel process dies of.
func crashed() *fault { return &fault{internalError, "INTERNAL_ERROR"} }

func malformed(err error) *fault {
	if err == nil {
		return nil
	}
	return faultf(frameError, "%v", err)
}

// describe names a queue or an exchange as RabbitMQ's errors do.
func (s *Server) describe(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, s.vhost)
}
