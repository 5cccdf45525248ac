package httpapi

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/urls"
)

// No error in this file quotes a URL. If a URL is malformed, any part of it may be the password.
const escapeAdvice = "percent-encode any of #?/%@ and spaces in the user or password"

var externalAuth = regexp.MustCompile(`(?i)[?&]auth[_-]?mechanism=external`)

// workerUser returns the workers' user, or "" if only a token names the user. It must not
// default to guest then, because guest's permissions would pass the check.
func workerUser(cfg *Config, uri *amqp.URI) (string, error) {
	switch {
	case cfg.User != "":
		return cfg.User, nil
	case externalAuth.MatchString(cfg.URL):
		return "", errors.New("Config.URL logs in with a certificate; name its user with Config.User")
	case cfg.Token != "" && !strings.Contains(cfg.URL, "@"):
		return "", nil
	}
	return uri.Username, nil
}

// parseAMQP reads the first of the workers' URLs. The others name the same cluster.
func parseAMQP(text string) (amqp.URI, error) {
	each, err := urls.Split(text)
	if err != nil {
		return amqp.URI{}, fmt.Errorf("Config.URL: %w", err)
	}
	first := each[0]
	uri, err := amqp.ParseURI(first[:strings.IndexAny(first+"?", "?#")])
	if err != nil || strings.Contains(urls.AfterHost(first), "@") || strings.Contains(strings.ToLower(uri.Vhost), "password=") {
		return amqp.URI{}, errors.New("Config.URL is not of the form amqp[s]://user:password@host:port/vhost; " + escapeAdvice)
	}
	return uri, nil
}

// An address is where the management API may be.
type address struct {
	origin   *url.URL // the scheme and the host
	login    *url.Userinfo
	prefixes []string // the paths that may come before /api, likeliest first
}

// parseAddress reads a management URL as people type or paste it. Without a scheme,
// it is https if secure is set.
func parseAddress(text string, secure bool) (address, error) {
	text, _, _ = strings.Cut(strings.Trim(text, " \t\r\n\"'"), "#/") // a page of the UI
	if text == "" {
		return address{}, errors.New("Config.ManagementURL is empty; give the management API's address, such as http://localhost:15672")
	}
	hasScheme := strings.Contains(text, "://")
	if !hasScheme {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	beforeAPI, _, _ := strings.Cut(urls.AfterHost(text), "/api/")
	switch {
	case err != nil || u.Hostname() == "" || strings.Contains(beforeAPI, "@"):
		return address{}, errors.New("Config.ManagementURL is not of the form http[s]://user:password@host:port; " + escapeAdvice)
	case u.Scheme != "http" && u.Scheme != "https":
		return address{}, errors.New("Config.ManagementURL must start with http:// or https://; the management API is usually on port 15672")
	case !hasScheme && (secure || u.Port() == "15671" || u.Port() == "443"):
		u.Scheme = "https"
	}
	a := address{origin: &url.URL{Scheme: u.Scheme, Host: u.Host}, login: u.User}
	path := strings.TrimRight(strings.TrimSuffix(u.EscapedPath(), "/index.html"), "/")
	if i := strings.LastIndex(path+"/", "/api/"); i >= 0 {
		a.prefixes = append(a.prefixes, path[:i])
	}
	a.prefixes = slices.Compact(append(a.prefixes, path)) // a proxy's prefix may hold /api too
	return a, nil
}

// isSecure reports whether requests to a are encrypted or stay on this machine.
func (a *address) isSecure() bool {
	ip, err := netip.ParseAddr(a.origin.Hostname())
	return a.origin.Scheme == "https" || a.origin.Hostname() == "localhost" || err == nil && ip.IsLoopback()
}
