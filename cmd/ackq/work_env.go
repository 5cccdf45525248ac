package main

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/letters"
)

// These keep the environment far below what any system's exec refuses.
const (
	maxHeaderValue = 4 << 10
	maxHeaderTotal = 16 << 10
)

// notInherited are the beginnings of the environment's entries that baseEnv leaves out.
var notInherited = []string{"ACKQ_URL=", "ACKQ_STREAM_URL=", "ACKQ_HEADER_", "ACKQ_MANAGEMENT_", "ACKQ_DATABASE_URL=", "ACKQ_CONSOLE_PASSWORD="}

// baseEnv returns what every command inherits. Nothing in it can be mistaken for a message's
// metadata, and it has no password of the broker, the database or the console.
func baseEnv(env []string, brokerURL string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name := strings.ToUpper(entry) // as Windows compares them
		return slices.ContainsFunc(notInherited, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	// Without a URL, an ackq in the command would connect to localhost instead.
	return append(env, "ACKQ_URL="+withoutPassword(brokerURL))
}

func withoutPassword(rawURL string) string {
	return editURLs(rawURL, func(u *url.URL) {
		if u.User != nil {
			u.User = url.User(u.User.Username())
		}
	})
}

func messageEnv(e *envelope.Envelope) (env []string) {
	set := func(name, value string) {
		env = append(env, "ACKQ_"+name+"="+strings.ReplaceAll(value, "\x00", "\uFFFD"))
	}
	set("QUEUE", e.Queue)
	set("MESSAGE_ID", e.ID)
	set("ATTEMPT", strconv.Itoa(e.Attempt))
	set("REDELIVERED", strconv.FormatBool(e.Redelivered))
	set("EXCHANGE", e.Exchange)
	set("ROUTING_KEY", e.RoutingKey)
	set("CONTENT_TYPE", e.ContentType)
	set("CONTENT_ENCODING", e.ContentEncoding)
	set("CORRELATION_ID", e.CorrelationID)
	set("REPLY_TO", e.ReplyTo)
	set("TYPE", e.Type)
	set("APP_ID", e.AppID)
	set("USER_ID", e.OriginalUserID)
	set("PRIORITY", strconv.Itoa(int(e.Priority)))
	set("TIMESTAMP", strings.TrimPrefix(formatTime(e.Timestamp), "-"))

	taken, bytesLeft, omitted := map[string]bool{}, maxHeaderTotal, 0
	for _, header := range slices.Sorted(maps.Keys(e.Headers)) {
		name, value := "HEADER_"+strings.Map(envRune, header), letters.HeaderText(e.Headers[header])
		size := len("ACKQ_=\x00") + len(name) + len(value)
		if taken[name] || len(value) > maxHeaderValue || size > bytesLeft || strings.Contains(value, "\x00") || letters.HasInvalidPart(e.Headers[header]) {
			omitted++
			continue
		}
		taken[name], bytesLeft = true, bytesLeft-size
		set(name, value)
	}
	set("OMITTED_HEADERS", strconv.Itoa(omitted))
	return env
}

func envRune(r rune) rune {
	switch {
	case 'a' <= r && r <= 'z':
		return r - 'a' + 'A'
	case 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return r
	}
	return '_'
}
