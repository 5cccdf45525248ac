// Package urls reads lists of broker URLs as people write them. Its errors include no part
// of a URL: when a URL does not parse as meant, any part of it may be the password.
package urls

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"
	"unicode"
)

const (
	quotes     = "\"'`"
	separators = ",;"
	scheme     = `(?i:amqps?|rabbitmq-stream(?:\+tls)?)://`
)

var (
	nextURL      = regexp.MustCompile(`[,;\s][` + quotes + `]?` + scheme)
	list         = regexp.MustCompile(`(?s)^\[\s*([` + quotes + `]?` + scheme + `.*)\]$`)
	secondScheme = regexp.MustCompile(`^(?i:amqps?|https?|tcp|ssl|rabbitmq[\w+-]*)://`)
	anyPort      = regexp.MustCompile(`:\d*$`)
	hasPort      = regexp.MustCompile(`:\d+$`)
)

// Split returns one URL for each host in text. It may hold whole URLs, or several
// hosts in one URL, with commas or semicolons between them. Spaces and quotes
// around a URL are dropped. There is always a result or an error.
func Split(text string) ([]string, error) {
	text = unquote(strings.TrimPrefix(text, "\ufeff"))
	if inner := list.FindStringSubmatch(text); inner != nil {
		text = inner[1]
	}
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty; check the variable or the setting that it comes from")
	}
	var all []string
	for _, one := range wholeURLs(text) {
		each, err := splitHosts(unquote(one))
		if err != nil {
			return nil, err
		}
		all = append(all, each...)
	}
	return all, nil
}

func unquote(text string) string {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && text[0] == text[n-1] && strings.Contains(quotes, text[:1]) && !strings.Contains(text[1:n-1], text[:1]) {
		return strings.TrimSpace(text[1 : n-1])
	}
	return text
}

func isSeparator(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(separators, r) }

// wholeURLs cuts only before a scheme, since a password or a vhost may hold a separator.
func wholeURLs(text string) []string {
	starts := nextURL.FindAllStringIndex(text, -1)
	if starts == nil {
		return []string{text}
	}
	var parts []string
	from := 0
	for _, at := range append(starts, []int{len(text)}) {
		if part := strings.TrimFunc(text[from:at[0]], isSeparator); part != "" {
			parts = append(parts, part)
		}
		from = at[0]
	}
	return parts
}

// splitHosts returns one URL for each host. If it cannot find the hosts, it returns
// the URL unchanged, and the caller's parser refuses it.
func splitHosts(url string) ([]string, error) {
	_, rest, ok := strings.Cut(url, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	if !ok || strings.Contains(rest[end:], "@") {
		return []string{url}, nil
	}
	start := strings.LastIndex(rest[:end], "@") + 1
	before, after := url[:len(url)-len(rest)+start], rest[end:]
	if secondScheme.MatchString(rest[start:]) {
		return nil, errors.New("it has two schemes; give the host's name alone after the @")
	}
	hosts := strings.FieldsFunc(rest[start:end], func(r rune) bool { return strings.ContainsRune(separators, r) })
	if len(hosts) == 0 {
		return []string{before + after}, nil
	}
	each, ports := make([]string, len(hosts)), 0
	for i, host := range hosts {
		host = strings.TrimSpace(host)
		if hasPort.MatchString(host) {
			ports++
		}
		if err := checkHost(host, len(hosts) == 1); err != nil {
			return nil, err
		}
		each[i] = before + host + after
	}
	if ports > 0 && ports < len(hosts) {
		return nil, errors.New("only some of its hosts have a port; give each host its port, as in h1:5672,h2:5672")
	}
	return each, nil
}

// checkHost refuses a host:port that no lookup could ever find.
func checkHost(host string, mayBeEmpty bool) error {
	name := anyPort.ReplaceAllString(host, "")
	_, notIP := netip.ParseAddr(strings.Trim(name, "[]"))
	switch {
	case notIP == nil, name == "" && mayBeEmpty:
		return nil
	case strings.ContainsAny(host, "${}<>"):
		return errors.New("its host holds a variable or a placeholder that was not filled in")
	case name == "" || strings.ContainsAny(name, quotes+" :=&*()[]"):
		return errors.New("it is not of the form scheme://user:password@host:port/vhost; " +
			"write several hosts as h1:5672,h2:5672, and an IPv6 address as [::1]:5672")
	}
	return nil
}

// AfterHost returns the path, query and fragment of a URL, even of one that does not parse.
func AfterHost(raw string) string {
	_, rest, _ := strings.Cut(raw, "://")
	return rest[strings.IndexAny(rest+"/", "/?#"):]
}
