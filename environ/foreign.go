package environ

import (
	"regexp"
	"slices"
	"strings"
)

// commandVariables are those that only the ackq command reads.
func commandVariables() []string {
	return []string{"ACKQ_STREAM_URL", "ACKQ_MANAGEMENT_URL", "ACKQ_MANAGEMENT_TOKEN", "ACKQ_DATABASE_URL", "ACKQ_CONSOLE_PASSWORD"}
}

var (
	// inherited matches what "ackq work" sets for its commands, and the variables of ackq's test helpers.
	inherited = regexp.MustCompile(`^ACKQ_(QUEUE|MESSAGE_ID|ATTEMPT|REDELIVERED|EXCHANGE|ROUTING_KEY|CONTENT_TYPE|CONTENT_ENCODING|` +
		`CORRELATION_ID|REPLY_TO|TYPE|APP_ID|USER_ID|PRIORITY|TIMESTAMP|OMITTED_HEADERS|HEADER_.*|TEST_.*)$`)

	// serviceLink matches what Kubernetes sets for a Service whose name is ackq, or starts with ackq-.
	serviceLink = regexp.MustCompile(`^(ACKQ(?:_[A-Z0-9_]+?)??)_(SERVICE_HOST|SERVICE_PORT(?:_[A-Z0-9_]+)?|` +
		`PORT(?:_\d+_(?:TCP|UDP|SCTP)(?:_PROTO|_PORT|_ADDR)?)?)$`)
)

// isForeign reports whether a variable is meant for another program.
func isForeign(name string, vars map[string]string) bool {
	return slices.Contains(commandVariables(), name) || inherited.MatchString(name) || isServiceLink(name, vars)
}

func isServiceLink(name string, vars map[string]string) bool {
	m := serviceLink.FindStringSubmatch(name)
	if m == nil {
		return false
	}
	switch service, kind := m[1], m[2]; {
	case vars[service+"_SERVICE_HOST"] != "":
		return true
	case kind == "PORT": // a link is tcp://10.0.0.1:8080, and ACKQ_PORT=8080 is a person's mistake
		scheme, _, _ := strings.Cut(vars[name], "://")
		return scheme == "tcp" || scheme == "udp" || scheme == "sctp"
	}
	_, _, forQueue := splitQueueVariable(name) // as for a queue called service-port
	return !forQueue
}
