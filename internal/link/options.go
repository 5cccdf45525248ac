package link

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// options are the query of a URL, under the names that RabbitMQ documents.
type options struct {
	known     url.Values
	misplaced url.Values // what belongs elsewhere in the URL
	unknown   []string   // names that are safe to log
}

const knownOptions = "heartbeat, connection_timeout, channel_max, auth_mechanism, cacertfile, certfile, keyfile and server_name_indication"

var plainName = regexp.MustCompile(`^[\w.-]{1,40}$`)

// optionName also accepts other clients' spellings, where the meaning and the unit are the same.
func optionName(written string) (name string, known bool) {
	switch name = strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(written)); name {
	case "heartbeat", "heartbeatinterval", "requestedheartbeat":
		return "heartbeat", true
	case "connectiontimeout":
		return "connection_timeout", true
	case "channelmax", "requestedchannelmax":
		return "channel_max", true
	case "authmechanism":
		return "auth_mechanism", true
	case "servernameindication":
		return "server_name_indication", true
	case "cacertfile", "certfile", "keyfile":
		return name, true
	case "vhost", "virtualhost":
		return "vhost", false
	case "user", "username":
		return "user", false
	case "password", "pwd":
		return "password", false
	case "ssl", "tls", "usessl", "usetls":
		return "tls", false
	}
	return "", false
}

// usable reports whether a known option can have that value.
func usable(name, value string) bool {
	var err error
	switch name {
	case "heartbeat", "channel_max":
		_, err = strconv.ParseUint(value, 10, 16)
	case "connection_timeout":
		_, err = strconv.ParseUint(value, 10, 31)
	case "auth_mechanism":
		return slices.Contains([]string{"PLAIN", "AMQPLAIN", "EXTERNAL"}, strings.ToUpper(value))
	}
	return err == nil
}

func parseOptions(query string) options {
	o := options{known: url.Values{}, misplaced: url.Values{}}
	written, err := url.ParseQuery(strings.NewReplacer("&amp;", "&", ";", "&").Replace(query))
	if err != nil {
		o.unknown = append(o.unknown, "(one with a % that is not written %25)")
	}
	for _, key := range slices.Sorted(maps.Keys(written)) {
		switch name, known := optionName(key); {
		case known && key != name && !usable(name, written.Get(key)): // it is for another client, which may have units
			o.unknown = append(o.unknown, key+" (for its value)")
		case known:
			if key == name || !o.known.Has(name) {
				o.known[name] = written[key]
			}
		case name != "":
			o.misplaced[name] = written[key]
			o.unknown = append(o.unknown, key)
		case plainName.MatchString(key):
			o.unknown = append(o.unknown, key)
		default:
			o.unknown = append(o.unknown, "(one with an odd name)")
		}
	}
	return o
}

var errMisplacedLogin = errors.New("the login goes before the host, as in amqp://user:password@host/")

// check refuses a URL that gives TLS, the vhost or the login only as an option. e
// would ignore the option and use the default.
func (o options) check(e *endpoint, cfg *Config) error {
	ignored := func(name, used, byDefault string) bool {
		return used == byDefault && cmp.Or(o.misplaced.Get(name), used) != used
	}
	wantsTLS, _ := strconv.ParseBool(o.misplaced.Get("tls"))
	switch {
	case wantsTLS && e.tls == nil:
		return errors.New("its options ask for TLS, but amqp:// would send the password in the clear; use amqps://")
	case ignored("vhost", e.vhost, "/"):
		return errors.New("the vhost is not an option; it goes after the host, as in amqp://host/vhost")
	case cfg.Credentials == nil && (ignored("user", e.user, "guest") || ignored("password", e.password, "guest")):
		return errMisplacedLogin
	}
	return nil
}

// warning describes the options that probably do not work as intended. They are not an
// error, since other clients may share the URL.
func (o options) warning() string {
	var notes []string
	if len(o.unknown) > 0 {
		notes = append(notes, fmt.Sprintf("ackq ignores %s; its options are %s", strings.Join(o.unknown, ", "), knownOptions))
	}
	if seconds, _ := strconv.Atoi(o.known.Get("heartbeat")); seconds >= 1000 {
		notes = append(notes, fmt.Sprintf("heartbeat=%d is in seconds, not milliseconds", seconds))
	}
	return strings.Join(notes, "; ")
}
