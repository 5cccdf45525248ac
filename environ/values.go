package environ

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/prefetch"
)

// No error in this file quotes a value: any variable may have been given a password by mistake.

const (
	maxWorkers  = 65535
	maxWindow   = 65535
	maxAttempts = 1_000_000
	maxWeight   = 1_000_000
)

var hostName = regexp.MustCompile(`^[\w.-]+$`)

// trimValue drops white space, and the quotes that docker's --env-file leaves in place.
func trimValue(value string) string {
	value = strings.TrimSpace(value)
	for _, quote := range []string{`"`, `'`} {
		if strings.HasPrefix(value, quote) && strings.HasSuffix(value, quote) && strings.Count(value, quote) == 2 {
			return strings.TrimSpace(value[1 : len(value)-1])
		}
	}
	return value
}

func anyText(value string) (string, error) { return value, nil }

func numberUpTo(limit int) func(string) (int, error) {
	return func(value string) (int, error) {
		n, err := strconv.Atoi(strings.TrimSpace(value))
		if err != nil || n < 1 || n > limit {
			return 0, fmt.Errorf("use a whole number from 1 to %d, in digits only", limit)
		}
		return n, nil
	}
}

func parseWindow(value string) (prefetch.Policy, error) {
	low, high, isRange := strings.Cut(value, "-")
	if !isRange {
		high = low
	}
	least, lowErr := numberUpTo(maxWindow)(low)
	most, highErr := numberUpTo(maxWindow)(high)
	switch {
	case lowErr != nil || highErr != nil:
		return prefetch.Policy{}, fmt.Errorf("use a whole number from 1 to %d, or a range such as 10-500 for an adaptive window", maxWindow)
	case least > most:
		return prefetch.Policy{}, errors.New("the range is backwards; put the smaller number first")
	case least == most:
		return prefetch.Fixed(least), nil
	}
	return prefetch.Adaptive(least, most), nil
}

func parseMode(value string) (m acking.Mode, err error) {
	if m.UnmarshalText([]byte(value)) != nil {
		return m, errors.New("use manual or auto")
	}
	return m, nil
}

func parseBool(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, errors.New("use true or false")
}

func parseDuration(value string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(value))
	if err == nil && d >= 0 {
		return d, nil
	} else if err == nil {
		return 0, errors.New("it is negative; use a duration such as 30s")
	} else if _, err := strconv.ParseFloat(value, 64); err == nil {
		return 0, errors.New("it has no unit; add one, as in 500ms, 30s or 5m")
	}
	return 0, errors.New("use a duration with no spaces, such as 500ms, 30s, 5m or 1h30m")
}

func parseDrain(value string) (time.Duration, error) {
	d, err := parseDuration(value)
	if err == nil && d == 0 {
		return 0, errors.New("it is zero; use a duration such as 30s, or 1ms for almost no wait")
	}
	return d, err
}

func parseHost(value string) (string, error) {
	if _, err := netip.ParseAddr(value); err != nil && !hostName.MatchString(value) {
		return "", errors.New("use a host's name alone, such as rabbit.example.com")
	}
	return value, nil
}

func parseAddress(value string) (string, error) {
	host, port, err := net.SplitHostPort(value)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err == nil && host != "" {
		_, err = parseHost(host)
	}
	if err != nil {
		return "", errors.New("use an address such as :8080 or 127.0.0.1:8080, with a port up to 65535")
	}
	return value, nil
}

// parseURLs checks only the form. Dial checks the options, which depend on the Dialer.
func parseURLs(value string) ([]string, error) {
	if strings.Contains(value, "#") { // docker's --env-file keeps a comment, whose spaces would join the vhost
		return nil, errors.New("it has a #; move a comment to a line of its own, and write a # in the password as %23")
	}
	urls, err := broker.SplitURLs(value)
	if err != nil {
		return nil, err
	}
	for _, raw := range urls {
		if u, err := url.Parse(raw); err != nil || u.Scheme != "amqp" && u.Scheme != "amqps" || u.Opaque != "" {
			return nil, errors.New("use the form amqp[s]://user:password@host:port/vhost, " +
				"and percent-encode any of ?/%@ and spaces in the user, password or vhost")
		}
	}
	return urls, nil
}
